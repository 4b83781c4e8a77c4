"""Keeps a reply within a client's own grammar, through the engine's GBNF sampler."""

import ctypes
from typing import Any

import numpy as np
from llama_cpp import llama_cpp as llama

from launcher.common.errors import PreheatError
from launcher.worker.vocabulary import Vocabulary

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def _candidates(tokens: Any, logits: Any) -> Any:
    candidates = np.zeros(len(tokens), _CANDIDATE)
    candidates["id"], candidates["logit"] = tokens, logits
    return candidates


def _apply(sampler: Any, candidates: Any) -> int:
    """Lets the sampler change the candidates, and returns the place of the one that it chose."""
    data = candidates.ctypes.data_as(ctypes.POINTER(llama.llama_token_data))
    array = llama.llama_token_data_array(data, len(candidates), -1, False)
    pointer: Any = ctypes.byref(array)
    llama.llama_sampler_apply(sampler, pointer)
    return int(array.selected)


class Grammar:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._sampler = llama.llama_sampler_init_grammar(
            vocabulary.handle, source.encode(), b"root"
        )
        if not self._sampler:
            raise PreheatError(
                "The grammar is not valid GBNF. Check that it has a rule named root, that every "
                "rule is defined, and that none starts with itself.",
                "bad-request",
            )
        self._tokens = np.arange(vocabulary.size)

    def sample(self, chain: Any, logits: Any) -> int:
        """Checking the whole vocabulary is slow, so that is done only if the chain's free choice
        breaks the grammar. llama-server does the same, and so draws the same random numbers."""
        candidates = _candidates(self._tokens, logits)
        token = int(candidates["id"][_apply(chain, candidates)])
        if not self._allows(token):
            candidates = _candidates(self._tokens, logits)
            _apply(self._sampler, candidates)
            if np.isneginf(candidates["logit"]).all():
                raise _dead_end()
            token = int(candidates["id"][_apply(chain, candidates)])
            if not self._allows(token):  # accepting it would abort the process
                raise _dead_end()
        llama.llama_sampler_accept(self._sampler, token)
        llama.llama_sampler_accept(chain, token)
        return token

    def _allows(self, token: int) -> bool:
        candidate = _candidates([token], [1.0])
        _apply(self._sampler, candidate)
        return bool(np.isfinite(candidate["logit"][0]))

    def close(self) -> None:
        llama.llama_sampler_free(self._sampler)


def _dead_end() -> PreheatError:
    return PreheatError(
        "No token of this model can continue the reply within the grammar. Change the grammar.",
        "bad-request",
    )
