"""Whatever happens to a model's caches, each reply equals that of an uncached run."""

import random
from dataclasses import replace

import pytest

from launcher.chat.requests import Generate
from launcher.forecast.memory.room import RAM
from launcher.models.tuning import Tuning
from launcher.residency.policy.events import Heartbeat, MemoryRead
from launcher.residency.policy.target import Needs
from launcher.residency.process.job import Outcome
from tests.support import shapes
from tests.support.prompts import say, unload, words
from tests.support.status import last_status
from tests.support.talk import GREEDY
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
SMALL = replace(shapes.EXACT, width=128, heads=2, feed_forward=128)
KINDS = {"dense": SMALL, "sliding": shapes.sliding(SMALL, 64), "hybrid": shapes.hybrid(SMALL)}
FIRST_CONTEXT, REPLY_TOKENS = 256, 4
# The shape of a batch moves a log-probability by less than this, and a wrong cache by more.
TOLERANCE = 0.002


class Reply:
    def __init__(self, app, model, **request):
        self.logprobs = []
        work = Generate(sampling=GREEDY, earlier_tokens=[], logprobs=0, **request)
        self.job = app.residents.submit(model, work, "test", self._hear)

    def _hear(self, piece):
        if not isinstance(piece, Outcome) and piece.logprob:
            self.logprobs.append(piece.logprob)

    @property
    def finished(self):
        return self.job.wait(60).finished


class Session:
    """Three chats share two slots and a context that starts too small for any of them."""

    def __init__(self, app, model, seed):
        self.app, self.model, self.chance = app, model, random.Random(seed)
        system = self.message("system")
        self.chats = [[system, self.message("user")] for _ in range(3)]
        self.replies = []
        app.selection.tune(model, Tuning(slots=2))
        self.load()

    def load(self):
        self.app.residents.submit(
            self.model, None, "test", needs=Needs(context=FIRST_CONTEXT)
        ).wait(60)

    def message(self, role):
        return say(role, words(self.chance.randint(5, 50), self.chance.random()))

    def edited(self, chat):
        """Goes on with the chat, rewrites one of its questions, or leaves it to be regenerated."""
        how = self.chance.choice(["go on", "go on", "go on", "rewrite", "regenerate"])
        if how == "go on":
            chat += [self.message("assistant"), self.message("user")]
        elif how == "rewrite":
            chat[self.chance.randrange(1, len(chat), 2) :] = [self.message("user")]
        return list(chat)

    def send(self, chat, tokens=REPLY_TOKENS):
        return Reply(self.app, self.model, messages=self.edited(chat), max_tokens=tokens)

    def talk(self):
        replies = [self.send(c) for c in self.chance.sample(self.chats, self.chance.randint(1, 3))]
        self.replies += [reply for reply in replies if reply.finished]

    def cancel(self):
        doomed, other = self.chance.sample(self.chats, 2)
        cancelled, beside = self.send(doomed, None), self.send(other)
        if self.chance.random() < 0.5:
            wait_for(lambda: cancelled.job.clock.first_token or cancelled.job.outcome)
        self.app.residents.cancel(cancelled.job)
        self.replies.append(beside)
        wait_for(lambda: cancelled.job.outcome and beside.job.outcome)

    def reload(self):
        unload(self.app)
        self.load()

    def squeeze(self):
        """Another program takes all RAM for a moment, so the context shrinks by way of the disk."""
        self.app._supervisor.post(MemoryRead({RAM: 0}))
        wait_for(lambda: last_status(self.app).resident.buffers.context == FIRST_CONTEXT)

    def heartbeat(self):
        self.app._supervisor.post(Heartbeat(self.model.path))

    def run(self):
        upsets = [self.cancel] * 4 + [self.squeeze, self.heartbeat] * 3 + [self.reload]
        self.chance.shuffle(upsets)
        for upset in upsets:
            self.talk()
            upset()
        self.talk()

    def uncached(self, reply):
        prompt = reply.finished.tokens[: reply.finished.prompt_tokens]
        return Reply(self.app, self.model, prompt=prompt, max_tokens=REPLY_TOKENS, measuring=True)


def distance(reply, fresh):
    """Compares up to the first token that differs, which only a near tie may cause."""
    assert (fresh.finished.reused_tokens, bool(reply.logprobs)) == (0, True)
    gaps = []
    for ours, theirs in zip(reply.logprobs, fresh.logprobs, strict=False):
        gaps.append(abs(ours.logprob - theirs.logprob))
        if ours.piece != theirs.piece:
            break
    return max(gaps)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_edits_cancels_unloads_and_growth_change_no_reply(app, add_model, seed, kind):
    session = Session(app, app.library.resolve(add_model("m", KINDS[kind])), seed)
    session.run()
    replies = session.replies
    distances = [distance(reply, session.uncached(reply)) for reply in replies]
    assert max(distances) < TOLERANCE
    assert sum(reply.finished.reused_tokens > 0 for reply in replies) > len(replies) / 2
    assert any(reply.finished.prompt.grow_seconds for reply in replies)
    assert any(reply.finished.prompt.restore_seconds for reply in replies)
