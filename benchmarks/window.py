"""The window's start, its longest stall, and its cost in the tray. It needs a desktop with one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from benchmarks.common import spread, starter, verdict
from benchmarks.scan import fill
from launcher.app import Preheat
from launcher.storage.profile import Profile
from tests.support.scripted import write_scripted

_LONG_TOKENS = 10_000
# Never said. It makes a model heavy enough for a few hundred tokens/s, as on a very fast card.
_BULK = "".join(f"{number:05}" for number in range(2500))
_CODE = "def step(items, limit=3):\n    return [f'{x!r}' for x in items if x > limit]  # few\n\n"
_LONG_REPLIES = {  # a model says each over and over
    "Markdown": "## A part\n\nSome **bold** words, a [link](https://example.org) and `code`.\n\n"
    "| Name | Size |\n|---|---|\n| one | 1 |\n| two | 2 |\n\n- first\n- second\n\n"
    f"```python\n{_CODE}```\n\n",
    "one code block": f"```python\n{_CODE}",
    "one paragraph": "The keeper climbed the stairs again, and *still* the lamp would not light. ",
}
_EXIT_AT_FIRST_PAINT = """
import os
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QWidget
def paint(self, event):
    QTimer.singleShot(0, lambda: os._exit(0))
"""
_EMPTY = (
    "qt = QApplication([]); window = type('W', (QWidget,), {'paintEvent': paint})(); "
    "window.show(); qt.exec()"
)
_PREHEAT = (
    "import gc; gc.disable(); "  # as the program does before this import
    "from launcher.ui.shell.window import Window; Window.paintEvent = paint; "
    "from launcher.cli.main import main; main()"
)


def start_up() -> None:
    times: dict[str, list[float]] = {_EMPTY: [], _PREHEAT: []}
    for _ in range(9):
        for script, found in times.items():
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", _EXIT_AT_FIRST_PAINT + script], check=True)
            found.append(time.perf_counter() - started)
    title = (
        f"First paint, {spread(times[_PREHEAT])} s, over an empty window's {spread(times[_EMPTY])}"
    )
    verdict(title, median(times[_PREHEAT]) / median(times[_EMPTY]), at_most=3)


def stalls(profile: Profile, model_path: Path) -> None:
    from PySide6.QtCore import QEventLoop, Qt, QTimer
    from PySide6.QtWidgets import QPushButton

    from launcher.ui import application
    from launcher.ui.chat.tab import ChatTab
    from launcher.ui.shell.window import Window

    qt = application.start_qt()
    app = Preheat(profile)
    window = Window(app)
    window.show()

    def longest(
        until: Callable[[], object],
        action: Callable[[], object] = lambda: None,
        at_least: float = 1,
    ) -> float:
        ticks, loop = [time.perf_counter()], QEventLoop()

        def tick() -> None:
            ticks.append(time.perf_counter())
            if ticks[-1] - ticks[0] > at_least and until():
                loop.quit()
            else:
                window.my_models.table.viewport().update()  # as if the user were scrolling

        timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(tick)
        timer.start()
        action()
        loop.exec()
        timer.stop()
        return 1000 * max(later - earlier for earlier, later in pairwise(ticks))

    print(
        "Longest stall while the first views are built: "
        f"{longest(lambda: app.library.scanned and window.server.url, at_least=3):.0f} ms"
    )
    for path in profile.models.iterdir():
        path.touch()
    read = app.library.describer.headers_read
    verdict(
        "Longest stall in ms, scan of 1,000 changed models",
        longest(
            lambda: app.library.describer.headers_read >= read + 1000, window.my_models.rescan, 6
        ),
        at_most=50,
    )

    def choose(path: Path) -> None:
        window.open_model(str(path))
        longest(lambda: app.selection.chosen and app.selection.chosen.path == str(path))

    choose(model_path)
    opening = longest(
        lambda: (
            (c := getattr(window.pages["Latency"].content, "charts", None)) and c.canvas.isVisible()
        ),
        lambda: window.show_tab("Latency"),
        3,
    )
    opening = max(opening, longest(lambda: True))  # they are painted after they are filled
    print(f"Longest stall while the charts are first opened: {opening:.0f} ms")
    verdict(
        "Longest stall in ms, load, with the charts shown",
        longest(lambda: app.residents.snapshot.foremost.resident, window.header.keep_warm.click, 3),
        at_most=50,
    )
    longest(lambda: window.pages["Try it"].content, lambda: window.show_tab("Try it"))
    chat = window.pages["Try it"].content
    assert isinstance(chat, ChatTab)
    chat.input.setPlainText("Write a story about a lighthouse.")
    verdict("Longest stall in ms, stream", longest(lambda: True, chat.send.click, 4), at_most=50)

    def used() -> int:
        return int(chat.gauge.words.text().removeprefix("About ").split()[0].replace(",", ""))

    for name, text in _LONG_REPLIES.items():
        next(b for b in chat.findChildren(QPushButton) if b.text() == "New chat").click()
        choose(write_scripted(profile.data / f"{name}.gguf", text, _BULK, loops=True))
        chat.input.setPlainText("Go on.")  # which loads it
        longest(
            lambda: (
                app.residents.snapshot.foremost.resident
                and app.residents.snapshot.foremost.resident.target.model == app.selection.chosen
            )
        )
        started = time.perf_counter()
        stall = longest(lambda: used() > _LONG_TOKENS + 100, chat.send.click)
        pace = f"{_LONG_TOKENS / (time.perf_counter() - started):.0f} tokens/s"
        verdict(
            f"Longest stall in ms, {_LONG_TOKENS:,} tokens of {name}, {pace}", stall, at_most=50
        )
    window.shut_down()
    qt.processEvents()


def in_the_tray() -> None:
    with (
        subprocess.Popen([sys.executable, "-m", "launcher", "--minimized"]) as process,
        ExitStack() as stack,
    ):
        stack.callback(process.terminate)
        time.sleep(8)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        before = sum(sum(member.cpu_times()[:2]) for member in family)
        time.sleep(20)
        verdict(
            "% of a core in the tray",
            (sum(sum(m.cpu_times()[:2]) for m in family) - before) / 20 * 100,
            at_most=0.5,
        )
        verdict(
            f"MB resident, {len(family)} processes",
            sum(m.memory_info().rss for m in family) / 1e6,
            at_most=200,
        )


def main() -> None:
    model = starter()
    with tempfile.TemporaryDirectory() as home:
        os.environ["PREHEAT_HOME"] = home
        profile = Profile.current()
        fill(profile, 1000, 100_000)
        with Preheat(profile) as app:
            app.settings.update(port=0)
            app.library.rescan()
        start_up()
        in_the_tray()
        stalls(profile, model)


if __name__ == "__main__":
    main()
