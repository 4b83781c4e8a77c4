"""Keeps a reply within a grammar, through llguidance."""

import ctypes
import re
import threading
from functools import cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from msgspec.structs import replace

from launcher.chat.formats.grammar import grammar
from launcher.chat.formats.schemas import unusable_schema
from launcher.chat.layout import Reading
from launcher.chat.requests import Generate
from launcher.common.errors import PreheatError
from launcher.worker.insides import native
from launcher.worker.preparing import Prompt
from launcher.worker.vocabulary import Vocabulary

_SPECIAL = b"\xff"  # starts the bytes of a token that is no text
_TAIL_BYTES = 100  # more than any marker has
_building = threading.Lock()


@cache
def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    """It takes about a second, once. Control tokens count as their text, as for the splitter."""
    ends = list(vocabulary.end_tokens)
    pieces = list(map(vocabulary.piece, range(vocabulary.size)))
    for token in ends:
        pieces[token] = _SPECIAL + pieces[token]
    tokenize = ctypes.cast(native.function("llama_tokenize", None), ctypes.c_void_p)
    return LLTokenizer.from_llamacpp(  # type: ignore[attr-defined, no-any-return]
        tokens=pieces,
        vocab_ptr=vocabulary.handle,
        tokenize_fptr=tokenize.value,
        eos_token=ends or [0],
        slices=None,
    )


class Constraint:
    """A model thinks first only if it starts to by itself, and a thought that it would end its
    turn in is closed. Otherwise a grammar could keep it thinking for ever."""

    def __init__(self, request: Generate, prompt: Prompt, vocabulary: Vocabulary) -> None:
        self._request = request
        self._vocabulary = vocabulary
        self._reading = reading = prompt.reading or Reading(starts_in="text")
        with _building:
            self._tokenizer = _tokenizer(vocabulary)
        self._opener = reading.layout.think_open.strip().encode()
        self._closer = reading.layout.think_close.strip().encode()
        self._undecided = reading.may_think
        self._thinks = reading.starts_in == "thought"
        self._tail = b""  # of the reply
        self._forced: list[int] = []
        self._follow(reading)
        if not self._matcher.consume_tokens(self._tokenizer.greedy_tokenize(prompt.begun)):
            raise PreheatError(
                "The unfinished answer does not fit the schema or the tool. Leave it out.",
                "bad-request",
            )

    def _follow(self, reading: Reading) -> None:
        try:
            rules = grammar(reading, self._request)
        except (TypeError, ValueError, AttributeError) as error:
            raise unusable_schema("a tool's parameters are not a valid schema") from error
        limits = LLParserLimits(verbose_errors=False)
        self._matcher = LLMatcher(self._tokenizer, rules, log_level=0, limits=limits)
        self._matcher.compute_bitmask()
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = re.sub(r"^at \d+\(\d+\): ", "", self._matcher.get_error()).partition("\n")[0]
            raise unusable_schema(cause)

    def _decide_on_thinking(self, wanted: int) -> None:
        piece, self._undecided = self._vocabulary.piece(wanted).strip(), False
        if not (self._opener.startswith(piece) or piece.startswith(self._opener)):
            self._follow(replace(self._reading, may_think=False))

    def restrict(self, logits: Any) -> None:
        """A reply that is whole goes on only in a way that the model itself would choose."""
        wanted = int(logits.argmax())
        if self._undecided:
            self._decide_on_thinking(wanted)
        matcher = self._matcher
        if self._thinks and not self._forced and self._vocabulary.ends_reply(wanted):
            self._forced = self._tokenizer.greedy_tokenize(self._closer.decode())
        elif matcher.is_accepting() and not matcher.validate_tokens([wanted]):
            self._forced = [max(0, self._vocabulary.eos)]
        if self._forced:
            logits.fill(-np.inf)
            logits[self._forced.pop(0)] = 0
            return
        allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)
        self._check()
        np.putmask(logits, allowed == 0, -np.inf)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()
        if self._thinks or (self._reading.may_think and len(self._tail) < _TAIL_BYTES):
            self._tail = self._tail[-_TAIL_BYTES:] + self._vocabulary.piece(token)
            opened = self._thinks or self._tail.lstrip().startswith(self._opener)
            self._thinks = opened and self._closer not in self._tail
            self._tail = self._tail if self._thinks or not opened else bytes(_TAIL_BYTES)
