"""Replies that consist of blocks with headers, as gpt-oss writes them. Their templates show too
little of how a model writes a header, so these formats are spelled out."""

import re

from launcher.chat.events import Reasoning, Text, ToolCall
from launcher.chat.formats.calls import HEAD_LENGTH, CallParser, tool_call
from launcher.chat.formats.marked import MarkedSplitter
from launcher.chat.formats.stream import Place, Splitter, any_of
from launcher.chat.layout import NAME, Blocks, Layout, Reading

_START, _MESSAGE = "<|start|>assistant", "<|message|>"
_RECIPIENT = re.compile(r"\bto=([^\s<]+)")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")
_HEADER_START = re.compile(r"\s*(<\||to=)")


def _layout(thought: str, text: str, blocks: Blocks) -> Layout:
    return Layout(thought, blocks.ends[0] + blocks.start, lead=text, blocks=blocks)


_LAYOUTS = (
    _layout(
        f"<|channel|>analysis{_MESSAGE}",
        f"<|channel|>final{_MESSAGE}",
        Blocks(
            _START,
            (_MESSAGE,),
            ("<|end|>", "<|call|>", "<|return|>"),
            f"<|channel|>commentary to=functions.{NAME} <|constrain|>json{_MESSAGE}",
        ),
    ),
    _layout(
        f" to=self{_MESSAGE}",
        f" to=user{_MESSAGE}",
        Blocks(_START, (_MESSAGE,), ("<|eom|>", "<|eot|>"), f" to={NAME}{_MESSAGE}"),
    ),
    _layout(
        "<|content_thinking|>",
        "<|content_text|>",
        Blocks(
            "<|message_model|>",
            ("<|content_thinking|>", "<|content_text|>", "<|content_invoke_tool_json|>"),
            ("<|end_message|>",),
            f"{NAME}<|content_invoke_tool_json|>",
        ),
    ),
)


def block_layout(before_answer: str) -> Layout | None:
    """Derives the layout from what a template writes before an answer."""
    return next((one for one in _LAYOUTS if before_answer.endswith(one.lead)), None)


def body_of(text: str, blocks: Blocks) -> str:
    """Returns the body of the last block."""
    start = max(text.rfind(end) + len(end) if end in text else 0 for end in blocks.header_ends)
    return any_of(blocks.ends).split(text[start:])[0]


class BlockSplitter(Splitter):
    def __init__(
        self,
        reading: Reading,
        parser: CallParser | None,
        *,
        has_tools: bool,
        most_calls: int | None,
    ) -> None:
        super().__init__(trims=False, most_calls=most_calls)
        assert reading.layout.blocks
        self._layout, self._blocks = reading.layout, reading.layout.blocks
        self._parser = parser
        self._has_tools = has_tools
        self._recipient = ""
        self._kind = Reasoning if reading.starts_in == "thought" else Text
        self._state = self._header if reading.starts_in == "nothing" else self._words

    @property
    def place(self) -> Place:
        if self._state == self._words:
            return "thought" if self._kind is Reasoning else "answer"
        return "call" if self._state == self._call_body else "header"

    def _header(self) -> bool:
        window = self._text[self._at : self._at + HEAD_LENGTH]
        if found := any_of(self._blocks.header_ends).search(window):
            self._begin(self._take(found.end()))
        elif not self._final and len(window) < HEAD_LENGTH:
            return False
        elif len(window) < HEAD_LENGTH and (_HEADER_START.match(window) or not window.strip()):
            return False  # it was cut off
        else:
            self._kind, self._state = Text, self._words
        return True

    def _begin(self, header: str) -> None:
        self._break()
        recipient = (_RECIPIENT.findall(header) or ["user"])[-1]
        channel = (_CHANNEL.findall(header) or [""])[-1]
        thinks = channel == "analysis" or header.endswith(self._layout.think_open)
        self._kind, self._state = Reasoning if thinks else Text, self._words
        addressed = recipient not in ("user", "self", "assistant", "commentary")
        if addressed or header.endswith(self._blocks.header_ends[2:]):
            self._recipient, self._state = recipient, self._call_body

    def _words(self) -> bool:
        text, end = self._until(self._blocks.ends)
        self._say(self._kind, text)
        if end:
            self._take(len(end))
            self._state = self._header
        return bool(end)

    def _call_body(self) -> bool:
        """An end marker within an argument does not end it."""
        start, text = self._at, self._text
        ends = any_of(self._blocks.ends)
        after = re.escape(self._blocks.start.removesuffix("assistant"))
        found = re.compile(rf"(?:{ends.pattern})(?={after})").search(text, start)
        if not found and not self._final:
            return False
        body = text[start : found.start()] if found else text[start:].rstrip()
        closed = bool(found) or self._stopped
        for end in () if found else self._blocks.ends:
            body, closed = body.removesuffix(end), closed or body.endswith(end)
        self._at, self._state = found.end() if found else len(text), self._header
        calls = self._calls(body, closed) if self._has_tools else []
        for call in calls:
            self._call(call)
        # One for a tool that the model was trained with, such as its own Python, is left out.
        if not calls and (self._parser or self._recipient.startswith("functions.")):
            self._say(Text, body)
        return True

    def _calls(self, body: str, closed: bool) -> list[ToolCall]:
        if self._parser:
            reading = Reading(Layout(calls=self._layout.calls))
            inner = MarkedSplitter(reading, self._parser, verbatim=False, most_calls=None)
            parts = inner.feed(body) + inner.finish(stopped=closed)
            return [part for part in parts if isinstance(part, ToolCall)]
        space, _, name = self._recipient.partition(".")
        try:
            return [tool_call(name, body.strip())] if space == "functions" else []
        except (ValueError, RecursionError):
            return []
