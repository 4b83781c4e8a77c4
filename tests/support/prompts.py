"""Long prompts, and the replies that no cache has touched."""

import random

from launcher.chat.requests import Generate
from launcher.waits.reasons import Reason, Why
from tests.support.talk import GREEDY, generate


def tokens(count, seed=0):
    return random.Random(seed).choices(range(3, 2000), k=count)


def words(count, seed=0):
    """For the generated vocabulary, in which a word is about three tokens."""
    return " ".join(
        random.Random(seed).choices(["the", "one", "tea", "sat", "hot", "ten"], k=count)
    )


def say(role, content):
    return {"role": role, "content": content}


def from_scratch(app, model, prompt, count=8):
    return (
        app.residents.submit(model, generate(prompt, count, measuring=True), "test")
        .wait(60)
        .finished.tokens
    )


def turn(app, model, messages, **options):
    work = Generate(messages=messages, max_tokens=8, sampling=GREEDY, earlier_tokens=[], **options)
    return app.residents.submit(model, work, "test").wait(60).finished


def unload(app):
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.await_unloads()
