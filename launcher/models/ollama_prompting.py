"""Chooses between a manifest's Go template and the file's chat template, by Ollama's rules."""

import re
from typing import NamedTuple

from launcher.common.errors import PreheatError
from launcher.models.go_syntax import field_names, parse
from launcher.models.model import TemplateTraits

_BARE_PROMPT = "{{ .Prompt }}"  # Ollama's template for a model that has none
_JINJA_RESULTS = re.compile(
    r"""tool_response|tool_results|ipython|(role['"]\]|message\.role) == ['"]tool['"]"""
)
_GO_RESULTS = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
_DROPS_THOUGHTS = re.compile(r"""content\.split\(['"]</think>['"]\)""")


def jinja_traits(source: str | None) -> TemplateTraits | None:
    if not source:
        return None
    drops_thoughts = bool(_DROPS_THOUGHTS.search(source)) and "reasoning_content" not in source
    writes_calls = "tool_calls" in source or "assistant_tool_call" in source
    return TemplateTraits(
        tools="tools" in source or "tool_call" in source,
        thinking=("<think>" in source and "</think>" in source) or drops_thoughts,
        tool_turns=writes_calls and bool(_JINJA_RESULTS.search(source)),
    )


def _go_traits(source: str) -> TemplateTraits:
    fields = field_names(parse(source))
    return TemplateTraits(
        tools="Tools" in fields,
        thinking={"Messages", "Thinking"} <= fields,
        fills_in="Suffix" in fields,
        tool_turns={"Tools", "ToolCalls"} <= fields and bool(_GO_RESULTS.search(source)),
    )


def _handles_more(jinja: TemplateTraits, go: TemplateTraits) -> bool:
    jinja_can, go_can = ((one.tools, one.thinking, one.fills_in) for one in (jinja, go))
    if sum(jinja_can) > sum(go_can):
        return jinja.tool_turns or not go.tool_turns
    return jinja_can == go_can and jinja.tool_turns and not go.tool_turns


class Prompting(NamedTuple):
    """Holds what a manifest says about making prompts."""

    go_template: str = ""
    renderer: str = ""  # the name of code within Ollama that makes them
    has_parser: bool = False  # code within Ollama reads the replies, and counts on the Go template

    def chosen_template(self, jinja: TemplateTraits | None) -> str | None:
        """Returns the Go template that decides the prompt, or None if the file's template does.

        Raises `PreheatError` if Preheat cannot make the prompt that Ollama would.
        """
        if self.renderer and not jinja:
            raise PreheatError(
                f"Its prompts are made by Ollama's built-in “{self.renderer}” code, "
                "and its file has no chat template.",
                "template",
            )
        if self.renderer:  # that code is Ollama's copy of the family's chat template
            return None
        if not self.go_template:
            return None if jinja and not self.has_parser else _BARE_PROMPT
        traits = _go_traits(self.go_template)
        if jinja and not self.has_parser and _handles_more(jinja, traits):
            return None
        return self.go_template
