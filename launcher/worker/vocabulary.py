"""Text to tokens and back."""

import ctypes
from functools import cached_property
from typing import Any

from llama_cpp import llama_cpp as llama

from launcher.chat.escaping import TOKEN_BREAK, SpecialTokens
from launcher.common.errors import PreheatError

_SLICE = 32_768  # characters
_SURELY_BEYOND = 32_768  # tokens past a limit
_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
_SPECIAL = _CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED


class Vocabulary:
    """Any thread may use it."""

    def __init__(self, model: Any) -> None:
        self.handle: Any = llama.llama_model_get_vocab(model)
        self.size = llama.llama_vocab_n_tokens(self.handle)
        self.bos = llama.llama_vocab_bos(self.handle)
        self.eos = llama.llama_vocab_eos(self.handle)

    def tokenize(self, text: str | list[int], *, whole: bool = True) -> list[int]:
        """A `whole` text gets the start token that the model expects, unless it begins with it."""
        if not isinstance(text, str):
            self.check(text)
            return text
        first, *later = text.split(TOKEN_BREAK)
        has_start = self.bos >= 0 and first.encode().startswith(self.piece(self.bos) or b"\0")
        tokens = self._tokenize(first, add_special=whole and not has_start)
        for part in later:
            tokens += self.tokenize_continuation(part)
        return tokens

    def tokenize_as_text(self, text: str | list[int]) -> list[int]:
        """Spells out any control token in the text, and adds no start token."""
        if isinstance(text, str):
            text = self.special_tokens.spelled_out(text)
        return self.tokenize(text, whole=False)

    def tokenize_continuation(self, text: str) -> list[int]:
        """Leaves out the space that SentencePiece puts before a text, by starting on a new line."""
        line_break = self._tokenize("\n")
        tokens = self._tokenize("\n" + text)
        if tokens[: len(line_break)] != line_break:
            return self._tokenize(text)
        return tokens[len(line_break) :]

    def _tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(
            self.handle, data, len(data), tokens, len(tokens), add_special, True
        )
        return list(tokens[:count])

    @cached_property
    def special_tokens(self) -> SpecialTokens:
        """Looks at every token, which takes up to a tenth of a second."""
        control, added = set[str](), set[str]()
        for token in range(self.size):
            attributes = llama.llama_vocab_get_attr(self.handle, token)
            if attributes & _SPECIAL:
                kind = control if attributes & _CONTROL or self.ends_reply(token) else added
                kind.add(llama.llama_vocab_get_text(self.handle, token).decode(errors="replace"))
        return SpecialTokens(frozenset(control), frozenset(added))

    @cached_property
    def end_tokens(self) -> list[int]:
        return list(filter(self.ends_reply, range(self.size)))

    def suppressed_tokens(self) -> list[int]:
        """Returns the tokens that the model's file says must never be written."""
        count: Any = ctypes.c_int32()
        tokens: Any = llama.llama_vocab_get_suppress_tokens(self.handle, ctypes.pointer(count))
        return list(tokens[: count.value]) if count.value else []

    def far_beyond(self, text: str | list[int], limit: int) -> int | None:
        """Returns an estimate of the tokens in a text that has far more than `limit`, from its
        start. Megabytes would take many seconds to tokenize."""
        if not isinstance(text, str) or len(text) < 4 * (limit + _SURELY_BEYOND):
            return None
        count = 0
        for end in range(_SLICE, len(text), _SLICE):
            count += len(self.tokenize(text[end - _SLICE : end], whole=False))
            if count > limit + _SURELY_BEYOND:
                return count * len(text) // end
        return None

    def fill_in_marks(self) -> tuple[int, int, int] | None:
        """Returns the tokens that go before the prefix, the suffix and the middle."""
        marks = (
            llama.llama_vocab_fim_pre(self.handle),
            llama.llama_vocab_fim_suf(self.handle),
            llama.llama_vocab_fim_mid(self.handle),
        )
        return marks if min(marks) >= 0 else None

    def around_a_gap(self, prefix: str | list[int], suffix: str) -> list[int]:
        if not (marks := self.fill_in_marks()):
            raise PreheatError(
                "This model cannot fill in the middle of a text. Leave out “suffix”, "
                "or use a code model such as Qwen2.5-Coder.",
                "unsupported",
            )
        start = [self.bos] if llama.llama_vocab_get_add_bos(self.handle) else []
        before, after = (self.tokenize_as_text(text) for text in (prefix, suffix))
        return [*start, marks[0], *before, marks[1], *after, marks[2]]

    def around_a_text(self) -> tuple[list[int], list[int]]:
        """Returns the tokens that the tokenizer puts before and after a whole text."""
        added = self.tokenize("")
        before = 1 if added and self.tokenize("a")[0] == added[0] else 0
        return added[:before], added[before:]

    def around_a_pair(self) -> tuple[list[int], list[int], list[int]]:
        """Returns what goes before, between and after two texts that a model compares."""
        handle = self.handle
        separator = llama.llama_vocab_sep(handle)
        closer = self.eos if self.eos >= 0 else separator
        start = [self.bos] if llama.llama_vocab_get_add_bos(handle) else []
        end = [closer] if llama.llama_vocab_get_add_eos(handle) else []
        between = [separator] if llama.llama_vocab_get_add_sep(handle) else []
        return start, end + between, end

    def check(self, tokens: list[int]) -> None:
        for token in tokens:
            if not 0 <= token < self.size:
                raise PreheatError(
                    f"Token {token} is not in this model's vocabulary of {self.size:,}. "
                    "Send text instead of token numbers.",
                    "bad-request",
                )

    def piece(self, token: int, room: int = 128) -> bytes:
        if token < 0:
            return b""
        buffer = ctypes.create_string_buffer(room)
        size = llama.llama_token_to_piece(self.handle, token, buffer, room, 0, True)
        return buffer.raw[:size] if size >= 0 else self.piece(token, -size)

    def ends_reply(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self.handle, token))
