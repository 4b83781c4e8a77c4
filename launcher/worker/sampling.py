"""Chooses each token of one reply. NumPy and llguidance are imported only when one needs them."""

from collections import deque
from typing import TYPE_CHECKING, Any

from llama_cpp import llama_cpp as llama

from launcher.chat.events import Logprob
from launcher.chat.formats.stream import Place
from launcher.chat.requests import Generate
from launcher.worker.preparing import Prompt
from launcher.worker.sampler_chain import new_chain
from launcher.worker.vocabulary import Vocabulary

if TYPE_CHECKING:
    from launcher.worker.constraint import Constraint
    from launcher.worker.gbnf import Grammar

_IMPOSSIBLE = -9999.0  # JSON has no infinity


class Sampler:
    def __init__(self, request: Generate, prompt: Prompt, vocabulary: Vocabulary) -> None:
        vocabulary.check(list(request.sampling.logit_bias or ()))
        self._vocabulary = vocabulary
        self._alternatives = request.logprobs
        self._reading = prompt.reading
        self._thinking_left = request.thinking_budget
        self._forced: deque[int] = deque()
        self._answer_began = False
        self._constraint: Constraint | None = None
        self._grammar: Grammar | None = None
        if request.is_constrained:
            from launcher.worker import constraint

            self._constraint = constraint.Constraint(request, prompt, vocabulary)
        elif request.grammar:
            from launcher.worker import gbnf

            self._grammar = gbnf.Grammar(request.grammar, vocabulary)
        sampling = request.sampling.over(request.usual_sampling)
        self._chain = new_chain(sampling, vocabulary, prompt.tokens, prompt.limit)

    def sample(self, context: Any, row: int, place: Place) -> tuple[int, Logprob | None]:
        """Chooses a token from that row of the last batch, for that place in the reply."""
        self._answer_began = self._answer_began or place == "answer"
        if place == "thought":
            self._spend_on_thinking()
        if not (self._constraint or self._grammar or self._forced) and self._alternatives is None:
            return llama.llama_sampler_sample(self._chain, context, row), None
        import numpy as np

        pointer: Any = llama.llama_get_logits_ith(context, row)
        logits = np.ctypeslib.as_array(pointer, (self._vocabulary.size,))
        if self._alternatives is None:
            return self._choose(context, row, logits), None
        untouched = logits.copy()
        token = self._choose(context, row, logits)
        return token, self._logprob(token, untouched, self._alternatives)

    def _spend_on_thinking(self) -> None:
        """Closes a thought that has used up its budget."""
        if self._thinking_left is None or self._forced or not self._reading:
            return
        self._thinking_left -= 1
        if self._thinking_left < 0:
            closer = self._reading.layout.think_close.rstrip()
            self._forced.extend(self._vocabulary.tokenize_continuation(closer))

    def _choose(self, context: Any, row: int, logits: Any) -> int:
        if self._grammar and self._answer_began:
            return self._grammar.sample(self._chain, logits)
        if self._forced:
            token = self._forced.popleft()
            llama.llama_sampler_accept(self._chain, token)
        else:
            if self._constraint:
                self._constraint.restrict(logits)
            token = llama.llama_sampler_sample(self._chain, context, row)
        if self._constraint and not self._vocabulary.ends_reply(token):
            self._constraint.accept(token)
        return token

    def _logprob(self, token: int, logits: Any, alternatives: int) -> Logprob:
        """Gives the model's own probabilities, before any sampling rule or schema."""
        import numpy as np

        shifted = logits - logits.max()
        logprobs = np.maximum(shifted - np.log(np.exp(shifted).sum()), _IMPOSSIBLE)
        best = np.argpartition(-logprobs, alternatives)[:alternatives].tolist()
        best.sort(key=lambda one: -logprobs[one])
        piece = self._vocabulary.piece
        likeliest = [(piece(one), float(logprobs[one])) for one in best]
        return Logprob(piece(token), float(logprobs[token]), likeliest)

    def close(self) -> None:
        llama.llama_sampler_free(self._chain)
        if self._grammar:
            self._grammar.close()
