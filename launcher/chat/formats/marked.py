"""Splits a reply in which thoughts and calls stand between markers."""

from collections.abc import Callable

from launcher.chat.events import Reasoning, Text, ToolCall
from launcher.chat.formats.calls import HEAD_LENGTH, CallParser
from launcher.chat.formats.markers import is_special
from launcher.chat.formats.stream import Place, Splitter, any_of
from launcher.chat.formats.values import skip_space
from launcher.chat.layout import Reading

_MOST_FAULTS = 16  # each can cost a reading of the whole reply


class MarkedSplitter(Splitter):
    """Splits a reply at its markers. With `verbatim`, an answer has none once it has begun."""

    def __init__(
        self, reading: Reading, parser: CallParser | None, *, verbatim: bool, most_calls: int | None
    ) -> None:
        super().__init__(
            trims=reading.starts_in == "thought" and not reading.continues, most_calls=most_calls
        )
        self._layout = layout = reading.layout
        self._parser = parser
        self._verbatim = verbatim
        self._triggers = parser.triggers if parser else ()
        self._closers = (layout.think_close.strip(), *layout.thought_ends)
        self._faults = 0
        self._may_think = reading.may_think
        # An answer may well quote <think>.
        strays = filter(is_special, (layout.think_open.strip(), layout.think_close.strip()))
        self._noise = (*strays, *layout.noise)
        starts = {"nothing": self._start, "thought": self._thought, "text": self._answer}
        self._state = starts[reading.starts_in]

    @property
    def place(self) -> Place:
        if self._state in (self._thought, self._quoted):
            return "thought"
        return "call" if self._state in (self._first_call, self._next_call) else "answer"

    def is_answer(self, text: str) -> bool:
        """White space around a thought is no part of the answer, and nor is its opening tag."""
        beside_a_thought = self._state == self._start and (self._may_think or self._trims)
        if beside_a_thought and self._layout.think_open.strip().startswith(text.strip()):
            return False
        return self.place == "answer"

    def _go(self, state: Callable[[], bool]) -> bool:
        self._state = state
        return True

    def _at_marker(self, marker: str, otherwise: Callable[[], bool]) -> bool:
        if marker in self._triggers:
            return self._go(self._first_call)
        self._take(len(marker))
        return self._go(self._thought if marker == self._layout.think_open.strip() else otherwise)

    def _start(self) -> bool:
        """Reads what comes before the answer."""
        layout, starts = self._layout, self._parser.start_triggers if self._parser else ()
        own = (layout.think_open.strip(), layout.think_close.strip(), layout.lead.lstrip())
        markers = [one for one in (*own, *self._noise, *self._triggers, *starts) if one]
        self._say(Text, self._take(skip_space(self._text, self._at) - self._at))
        rest = self._text[self._at : self._at + max(map(len, markers))]
        if not self._final and any(one.startswith(rest) and one != rest for one in markers):
            return False
        marker = max((one for one in markers if rest.startswith(one)), key=len, default=None)
        if marker is None:
            return self._go(self._answer)
        if marker in (*starts, *self._triggers):
            return self._go(self._first_call)
        self._break()
        return self._at_marker(marker, self._start)

    def _answer(self) -> bool:
        text, marker = self._until(() if self._verbatim else (*self._triggers, *self._noise))
        self._say(Text, text)
        return marker is not None and self._at_marker(marker, self._answer)

    def _thought(self) -> bool:
        text, marker = self._until((*self._closers, *self._triggers))
        self._say(Reasoning, text)
        if marker not in self._closers:
            return marker is not None and self._go(self._quoted)
        self._take(len(marker))
        self._break()
        return self._go(self._start)

    @property
    def _sees_a_whole_head(self) -> bool:
        return self._final or len(self._text) - self._at >= HEAD_LENGTH

    def _quoted(self) -> bool:
        """A call within a thought is only quoted, unless the model never closes the thought and
        ends its turn with that call."""
        assert self._parser
        if not self._parser.head(self._text, self._at):
            if not self._sees_a_whole_head:
                return False
        elif closer := any_of(self._closers).search(self._text, self._at):
            self._say(Reasoning, self._take(closer.start() - self._at))
            return self._go(self._thought)
        elif not self._final:
            return False
        elif self._stopped and (calls := self._last_calls(self._parser)):
            for call in calls:
                self._call(call)
            self._at = len(self._text)
            return False
        else:
            self._fault()
        self._say(Reasoning, self._take(1))
        return self._go(self._thought)

    def _last_calls(self, parser: CallParser) -> list[ToolCall]:
        """Returns the calls that the rest of the reply consists of."""
        reading = Reading(self._layout, "text")
        rest = MarkedSplitter(reading, parser, verbatim=False, most_calls=None)
        parts = rest.feed(self._text[self._at :]) + rest.finish(stopped=True)
        calls = [part for part in parts if isinstance(part, ToolCall)]
        return calls if len(calls) == len(parts) else []

    def _fault(self) -> None:
        """In a reply that was cut off, what looks like a later call lies within the broken one."""
        self._faults += 1
        if self._faults >= _MOST_FAULTS or not self._stopped:
            self._triggers = ()

    def _first_call(self) -> bool:
        return self._read_call(following=False)

    def _next_call(self) -> bool:
        return self._read_call(following=True)

    def _read_call(self, *, following: bool) -> bool:
        assert self._parser
        head = self._parser.head(self._text, self._at, following=following)
        if head and (found := self._parser.call(head, stopped=self._stopped)):
            call, self._at = found
            self._call(call)
            return self._go(self._next_call)
        if not (self._final if head else self._sees_a_whole_head):
            return False
        if head:
            self._fault()
        if following and not head:
            self._at = self._parser.after_section(self._text, self._at)
        elif not following:  # what does not parse is passed on as it came
            self._say(Text, self._take(1))
        return self._go(self._answer)
