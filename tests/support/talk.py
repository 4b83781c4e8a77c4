"""Requests for tests."""

import threading

from launcher.chat.requests import Generate, Sampling
from launcher.residency.process.job import Outcome

GREEDY = Sampling(temperature=0)


def generate(prompt="Hello", tokens=8, **options):
    return Generate(prompt=prompt, max_tokens=tokens, sampling=GREEDY, earlier_tokens=[], **options)


def ask(app, model, prompt="Hello", tokens=8, **options):
    return app.residents.submit(model, generate(prompt, tokens), "test", **options).wait(60)


def chat(app, model, messages, tokens=24):
    pieces = []
    work = Generate(messages=messages, max_tokens=tokens, sampling=GREEDY)
    outcome = app.residents.submit(model, work, "test", pieces.append).wait(120)
    return "".join(piece.text for piece in pieces[:-1]), outcome


def endless(app, model):
    """Returns the job once its reply is under way."""
    started = threading.Event()

    def hear(event):
        if not isinstance(event, Outcome):
            started.set()

    job = app.residents.submit(model, generate(tokens=None, measuring=True), "test", hear)
    assert started.wait(60)
    return job
