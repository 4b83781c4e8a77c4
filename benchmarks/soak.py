"""The window's process through cycles of requests to three models, with swaps and random kills."""

import argparse
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from PySide6.QtCore import QTimer

from benchmarks.common import generated, verdict
from launcher.app import Preheat
from launcher.chat.requests import Embed, Generate
from launcher.common.errors import PreheatError
from launcher.models.model import Model
from launcher.models.synthetic import Shape
from launcher.storage.profile import Profile
from launcher.ui.application import start_qt
from launcher.ui.shell.window import Window
from launcher.waits.reasons import Reason, Why
from tests.support.prompts import unload
from tests.support.shapes import EMBEDDING

_WARMED_UP_AFTER = 0.1  # of the cycles
_REST_SECONDS = 6.0  # for the dry runs' worker to end


def _usage(app: Preheat, model: Model) -> dict[str, int]:
    unload(app)
    app.residents.submit(model, None, "soak").wait()  # only a load replaces a killed standby
    unload(app)
    app.telemetry.flush()
    time.sleep(_REST_SECONDS)
    me = psutil.Process()
    return {
        "handles": me.num_handles() if sys.platform == "win32" else me.num_fds(),
        "threads": threading.active_count(),
        "processes": len(me.children(recursive=True)),
        "memory": me.memory_info().rss,
    }


def _cycle(app: Preheat, models: list[Model], chance: random.Random) -> list[bool]:
    """One or two requests at once, and whether each was answered."""
    jobs = []
    for model in chance.choices(models, k=chance.randint(1, 2)):
        words = f"{chance.randrange(5)} " + "Hello " * 60
        chat = Generate(prompt=words, max_tokens=20)
        jobs.append(
            app.residents.submit(
                model, chat if model.facts.kind == "chat" else Embed([words]), "soak"
            )
        )
    if chance.random() < 0.15:
        time.sleep(chance.uniform(0, 0.05))  # anywhere in a load, a reply or an unload
        with suppress(psutil.Error, IndexError):
            chance.choice(psutil.Process().children()).kill()
    answered = []
    for job in jobs:
        with suppress(PreheatError):
            job.wait(60)  # raises TimeoutError on a hang
        answered.append(job.outcome is not None and job.outcome.error is None)
    model, wish = chance.choice(models), chance.random()
    if wish < 0.05:
        app.residents.keep(model)
    elif wish < 0.25:
        app.residents.unload(model, Reason(Why.USER_UNLOADED))
    return answered


def _soak(app: Preheat, models: list[Model], cycles: int) -> None:
    chance, answered, loads = random.Random(0), [], []
    app.telemetry.transitioned.connect(lambda change: loads.append(change.kind == "load"))
    for cycle in range(cycles):
        answered += _cycle(app, models, chance)
        if cycle == int(cycles * _WARMED_UP_AFTER):
            before = _usage(app, models[0])
    after = _usage(app, models[0])
    print(
        f"{cycles:,} cycles, {sum(loads):,} loads. Of {len(answered):,} requests, "
        f"{answered.count(False)} were killed and none hung"
    )
    verdict(
        "Requests missing from the history",
        len(answered) - len(app.telemetry.requests()),
        at_most=0,
    )
    for name in ("handles", "threads", "processes"):
        verdict(f"Growth in {name}", after[name] - before[name], at_most=0)
    verdict("% growth in memory", 100 * (after["memory"] / before["memory"] - 1), at_most=10)


def main(cycles: int) -> None:
    paths = [
        generated("tiny", Shape()),
        generated("other", Shape(layers=3)),
        generated("embed", EMBEDDING),
    ]
    qt = start_qt()
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(1) as driver:
        app = Preheat(Profile.under(Path(home)))
        app.settings.update(port=0, max_loaded_models=2, folders=tuple(map(str, paths)))
        models = [app.library.resolve(path.stem) for path in paths]
        window = Window(app)
        window.show()
        window.show_tab("Latency")
        soaking = driver.submit(_soak, app, models, cycles)
        timer = QTimer(interval=200)
        timer.timeout.connect(lambda: qt.exit(0) if soaking.done() else None)
        timer.start()
        qt.exec()
        window.shut_down()
        soaking.result()
    verdict("Orphans", len(psutil.Process().children(recursive=True)), at_most=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=2000)
    main(parser.parse_args().cycles)
