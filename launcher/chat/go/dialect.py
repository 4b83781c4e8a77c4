"""Lets a Go template stand in for a Jinja one, when prompts are made and formats are derived."""

from functools import cached_property
from typing import Any

from launcher.chat.dialect import Dialect
from launcher.chat.formats.derive import Derivation
from launcher.chat.go.prompt import GoTemplate
from launcher.chat.requests import Messages, Tools


class GoDialect(Dialect):
    """Messages are not reshaped as they are for Jinja, because Ollama does not reshape them.

    Only calls and results that the template would lose are put into words.
    """

    def __init__(self, source: str, values: dict[str, Any], *, with_tools: bool) -> None:
        super().__init__(source, values, with_tools=with_tools)
        thinking, effort = values.get("enable_thinking"), values.get("reasoning_effort", "")
        self._template = GoTemplate(source, thinking, effort)

    def _run(self, messages: Messages, tools: Tools | None, prompt: bool) -> str:
        """A Go template tells by the last message whether to start the assistant's turn."""
        return self._template.chat(messages, tools)

    def _spelled(self, messages: Messages) -> Messages:
        return messages

    @cached_property
    def derivation(self) -> Derivation:
        if not {"Messages", "Tools"} <= self._template.fields:
            return Derivation(self._try, self._source, None, None)
        return super().derivation

    def prompt(self, messages: Messages, tools: Tools | None) -> str:
        if any(m["role"] == "tool" or m.get("tool_calls") for m in messages):
            messages = self._with_tool_turns(messages)
        return self._template.chat(messages, tools)
