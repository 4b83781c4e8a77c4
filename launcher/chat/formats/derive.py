"""Derives a model's reply format from its own template.

A question is rendered with the generation prompt, and again with an answer. What follows their
common start is what the model would write.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from launcher.chat.events import ToolCall
from launcher.chat.formats import probes
from launcher.chat.formats.blocks import block_layout, body_of
from launcher.chat.formats.derive_calls import Writer, derive_calls
from launcher.chat.formats.markers import TAG, common_end, common_start, is_special
from launcher.chat.formats.probes import ANSWER, ASKED, FIRST, QUESTION, SECOND, THOUGHT, turn
from launcher.chat.formats.splitting import splitter
from launcher.chat.formats.values import JSON_TYPES
from launcher.chat.layout import Calls, Layout, Reading
from launcher.chat.requests import Generate, Messages, Tools

Render = Callable[[Messages, Tools | None, bool], str]  # the flag adds the generation prompt

# For templates that drop every thought.
_KNOWN_THOUGHTS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
_TRIAL = {
    "a": "two\nlines, <b>bold</b> & {東京}",
    "b": "12",
    "c": -1.5,
    "d": True,
    "e": ["one", "two"],
    "f": {"key": "value"},
}


@dataclass
class Derivation:
    """`render` gives "" for what the template refuses. Each part is derived when it is needed."""

    _render: Render
    _source: str
    _tools: Tools | None
    _convention: Writer | None

    def _after_question(self, *later: dict[str, Any], tools: Tools | None = None) -> str:
        text = self._render([ASKED, *later], tools or self._tools, not later)
        return text.rpartition(QUESTION)[2]

    @cached_property
    def _prompt(self) -> str:
        return self._after_question()

    def _written(self, text: str) -> str:
        return text.removeprefix(common_start(self._prompt, text))

    @cached_property
    def _around_answer(self) -> tuple[str, str]:
        before, found, after = self._after_question(turn("assistant", ANSWER)).partition(ANSWER)
        return (before, after) if found else ("", "")

    def _thought_markers(self) -> tuple[str, str] | None:
        answered = turn("assistant", ANSWER, reasoning_content=THOUGHT)
        calling = turn("assistant", reasoning_content=THOUGHT, tool_calls=[probes.call()])
        for message in (answered, calling) if "tool_calls" in self._source else (answered,):
            before, found, after = self._after_question(message).partition(THOUGHT)
            after = after.partition(ANSWER)[0]
            if not (found and after.strip()):
                continue
            tags = list(TAG.finditer(after))
            closer = after
            if len(tags) > 1:  # the last leads to the answer, or all but the first to a call
                closer = after[: tags[-1 if message is answered else 1].start()]
            opener = self._written(before).lstrip() or self._opened_by_prompt(before)
            return (opener, closer) if opener else None
        return None

    def _rest_of_prompt(self, text: str) -> str:
        return self._prompt.removeprefix(common_start(self._prompt, text)).lstrip()

    def _opened_by_prompt(self, before: str) -> str:
        """Returns the last tag, unless that starts every turn."""
        tags = list(TAG.finditer(before))
        earlier = self._render([ASKED, turn("assistant", ANSWER), turn("user", "?")], None, True)
        if tags and before + ANSWER not in earlier:
            return before[tags[-1].start() :]
        return self._rest_of_prompt(before)

    @cached_property
    def _thought(self) -> tuple[str, str] | None:
        known = (pair for pair in _KNOWN_THOUGHTS if any(tag in self._source for tag in pair))
        return self._thought_markers() or next(known, None)

    @property
    def thinks(self) -> bool:
        return bool(self.layout.blocks or self._thought)

    @cached_property
    def layout(self) -> Layout:
        """Returns the layout without the calls."""
        before, after = self._around_answer
        if blocks := block_layout(before):
            return blocks
        layout = Layout(*self._thought or ())
        lead = self._without_thought(self._written(before), layout)
        lead = lead if lead.strip() else ""
        noise = [tag for tag in TAG.findall(lead + after + layout.think_open) if is_special(tag)]
        noise += TAG.findall(after)[:1] if TAG.search(lead) else []
        ends: tuple[str, ...] = (lead.strip(),) if is_special(lead) else ()
        opened = self._rest_of_prompt(before)
        if opened != layout.think_open and opened.startswith(layout.think_open.strip()[:-1] + "_"):
            ends += (opened.strip().replace("<", "</"),)  # a tag for each effort
            layout = replace(layout, think_open=opened)
        return replace(layout, thought_ends=ends, lead=lead, noise=tuple(dict.fromkeys(noise)))

    @staticmethod
    def _without_thought(text: str, layout: Layout) -> str:
        return text.rpartition(layout.think_close.strip())[2].removeprefix(layout.think_open)

    def reply_with(self, calls: list[dict[str, Any]], tools: Tools | None = None) -> str:
        """Returns the calls as the model would write them, with nothing else."""
        if self._convention:
            return self._convention(calls)
        layout, after = self.layout, self._around_answer[1]
        text = self._written(self._after_question(turn("assistant", tool_calls=calls), tools=tools))
        if layout.blocks:
            return text
        # Some templates add the generation prompt, asked or not.
        text = self._without_thought(text.removesuffix(self._prompt), layout)
        if (lead := layout.lead.strip()) and TAG.match(lead) and text.lstrip().startswith(lead):
            text = text.lstrip().removeprefix(lead).removeprefix("".join(TAG.findall(after)[:1]))
        return text.rstrip().removesuffix(common_end(text.rstrip(), after.rstrip()))

    def _calls(self) -> Calls | None:
        if not (blocks := self.layout.blocks):
            return derive_calls(self.reply_with)
        if "functions." in blocks.call_header:
            return Calls("bare")
        return derive_calls(lambda calls: body_of(self.reply_with(calls[:1]), blocks))

    @cached_property
    def layout_with_calls(self) -> Layout | None:
        """A derivation can be wrong without failing, so it must read back calls that it has not
        seen."""
        layout = replace(self.layout, calls=self._calls())
        if not layout.calls:
            return None
        tools = probes.tools(**{key: JSON_TYPES[type(value)] for key, value in _TRIAL.items()})
        wanted = [(SECOND, _TRIAL), (FIRST, {})] if layout.calls.parallel else [(SECOND, _TRIAL)]
        reader = splitter(Reading(layout), Generate(tools=tools))
        reply = self.reply_with([probes.call(*one) for one in wanted], tools)
        parts = reader.feed(reply) + reader.finish(stopped=True)
        found = [(part.name, part.arguments) for part in parts if isinstance(part, ToolCall)]
        return layout if found == wanted else None
