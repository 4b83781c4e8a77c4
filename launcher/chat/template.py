"""Turns a request into a prompt with the model's own chat template, and says how to read the
reply."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from launcher.chat import sandbox
from launcher.chat.dialect import Dialect
from launcher.chat.efforts import efforts_to_try, switches
from launcher.chat.formats.probes import ANSWER, ASKED, RESULT, turn
from launcher.chat.go.dialect import GoDialect
from launcher.chat.layout import Layout, Reading
from launcher.chat.requests import Generate
from launcher.common.errors import PreheatError
from launcher.models.facts import CHATML


class Rendered(NamedTuple):
    text: str
    reading: Reading
    begun: str = ""  # the words of the answer that the prompt ends with


@lru_cache(maxsize=32)
def _dialect(kind: type[Dialect], source: str, values: str, with_tools: bool) -> Dialect:
    return kind(source, json.loads(values), with_tools=with_tools)


def _is_open(prompt: str, layout: Layout) -> bool:
    return prompt.rstrip().endswith(layout.think_open.strip())


def _continued(prompt: str, layout: Layout, reasoning: str, content: str) -> Rendered:
    opened, closer = _is_open(prompt, layout), layout.think_close.strip()
    if reasoning and not content and prompt.rstrip().endswith(closer):
        prompt, opened = prompt.rstrip().removesuffix(closer), True
    elif reasoning and not prompt.rstrip().endswith(closer):
        prompt, opened = prompt + ("" if opened else layout.think_open), True
    prompt += reasoning if opened else ""
    if not content:
        return Rendered(prompt, Reading(layout, "thought", continues=True))
    prompt += (layout.think_close if opened else "") + layout.lead
    return Rendered(prompt + content, Reading(layout, "text", continues=True), content)


@dataclass(frozen=True)
class Template:
    """A request's Go template goes before the file's. A model with neither gets ChatML."""

    source: str | None
    for_tools: str | None = None  # the one that the file names "tool_use"
    bos: str = ""
    eos: str = ""

    def _dialect_for(self, request: Generate, *, with_tools: bool) -> Dialect:
        """An effort that the template does not know becomes the nearest one that it does."""
        kind = GoDialect if request.go_template else Dialect
        source = request.go_template or (with_tools and self.for_tools) or self.source or CHATML
        options = {**request.template_options, "bos_token": self.bos, "eos_token": self.eos}
        options.pop("tools", None)
        options.pop("reasoning_effort", None)

        def with_effort(effort: object) -> Dialect:
            values = json.dumps(switches(request.thinking, effort) | options, sort_keys=True)
            return _dialect(kind, source, values, with_tools)

        dialects = map(with_effort, efforts_to_try(request, source))
        return next((dialect for dialect in dialects if dialect.works), None) or with_effort(None)

    def abilities(self, go_template: str | None = None) -> tuple[bool, bool]:
        """Says whether the model takes tools, and whether it thinks."""
        request = Generate(thinking=True, go_template=go_template)
        with sandbox.time_limit():
            tools = self._dialect_for(request, with_tools=True).derivation.layout_with_calls
            return bool(tools), self._dialect_for(request, with_tools=False).derivation.thinks

    def between_turns(self, go_template: str | None = None) -> str:
        """Returns what stands between an answer and the next question."""
        turns = [ASKED, turn("assistant", ANSWER), turn("user", RESULT)]
        text = self.render(Generate(messages=turns, go_template=go_template)).text
        return text.partition(ANSWER)[2].rpartition(RESULT)[0]

    def render(self, request: Generate) -> Rendered:
        with sandbox.time_limit():
            return self._render(request)

    def _render(self, request: Generate) -> Rendered:
        tools = None if request.tool_choice == "none" else request.tools
        dialect = self._dialect_for(request, with_tools=bool(tools))
        optional = request.drops_tools and request.tool_choice == "auto"
        if tools and optional and dialect.derivation.layout_with_calls is None:
            tools, dialect = None, self._dialect_for(request, with_tools=False)
        messages = [{**m, "content": m.get("content") or ""} for m in request.messages or ()]
        unfinished = len(messages) > 1 and messages[-1]["role"] == "assistant"
        last = messages.pop() if unfinished and not messages[-1].get("tool_calls") else {}
        prompt = dialect.prompt(messages, tools)
        layout = dialect.derivation.layout_with_calls if tools else dialect.derivation.layout
        if layout is None:
            raise PreheatError(
                "This model cannot take tools: its chat template shows no way of writing a call "
                "that Preheat can read back. Use a model such as Qwen3, leave out the tools, or "
                "turn on “Ignore tools that a model cannot take” in Preheat's settings.",
                "unsupported",
            )
        if request.go_template and last.get("content"):
            # A Go template decides for itself whether the assistant's last turn goes on.
            prompt, begun = dialect.prompt([*messages, last], tools), last["content"]
            if prompt.endswith(begun):
                return Rendered(prompt, Reading(layout, "text", continues=True), begun)
            last = {}
        if layout.blocks and not prompt.endswith(layout.blocks.start):
            prompt += layout.blocks.start
        thinks = dialect.derivation.thinks or not last.get("content")
        reasoning = last.get("reasoning_content", "") if thinks else ""
        if reasoning or last.get("content"):
            return _continued(prompt, layout, reasoning, last["content"])
        if not _is_open(prompt, layout):
            closed = prompt.rstrip().endswith(layout.think_close.strip()) and not layout.blocks
            may_think = dialect.derivation.thinks and not closed
            return Rendered(prompt, Reading(layout, may_think=may_think))
        if request.thinking is False:  # the template has no switch
            return Rendered(prompt + layout.think_close, Reading(layout))
        return Rendered(prompt, Reading(layout, "thought"))
