"""Real models and real programs. The card is an RPC device, with Windows' counters around it."""

import os
import threading

import pytest

from launcher.app import Preheat
from launcher.app.watches.page_cache import CacheKeeper
from launcher.common.units import GIB, MIB
from launcher.hardware.probe import Hardware
from launcher.hardware.programs import ProgramFinder
from launcher.hardware.windows.system import Windows
from launcher.models.tuning import Tuning
from tests.support import shapes
from tests.support.fake_win32 import FakeWin32
from tests.support.programs import playing
from tests.support.status import last_status
from tests.support.talk import ask
from tests.support.waiting import wait_for
from tests.support.wine import unless_wine

pytestmark = pytest.mark.engine
STORY = "A long conversation. " * 60
# A watch sees the whole machine, and with it the games of tests in other processes.
GAME = f"quest-{os.getpid()}.py"


class Clock:
    """The watch's own. Each `look` is two seconds after the last."""

    def __init__(self, app):
        self.app, self.now = app, 0.0
        app.aside._clock = lambda: self.now

    def look(self, times=1):
        for _ in range(times):
            self.now += 2
            self.app._paging.look()
            self.app.aside.look()
        self.app.residents.await_unloads()
        return self.app.residents.snapshot.aside_for


def warm(app, model):
    return wait_for(lambda: app.residents.snapshot.of(model.path).resident)


def test_programs_are_found_by_name_file_or_folder_and_not_by_what_they_open(tmp_path):
    folder = tmp_path / "My Games"
    with playing(folder / "Quest.py", "blender") as game:

        def found(entry):
            return game.pid in ProgramFinder().running([entry], [os.getpid()])

        assert all(map(found, ["quest.py", "QUEST.PY.exe", str(folder), f"{folder}/Quest.py"]))
        assert not any(map(found, ["blender", "quest", str(folder)[:-1], "My Games"]))


def test_a_listed_program_gets_the_machine_and_the_conversation_survives(app, add_model, tmp_path):
    kept, timed = (app.library.resolve(add_model(name, shapes.SLOW)) for name in ("a", "b"))
    app.library.rescan()
    app.settings.update(step_aside=True, step_aside_for=(GAME,), standby=False)
    clock = Clock(app)
    app.start()
    app.residents.keep(kept)
    ask(app, timed)
    ask(app, kept, STORY)
    with playing(tmp_path / GAME):
        assert clock.look() == GAME
        assert clock.look(100) == GAME
        assert app.residents.snapshot.holdings == ()
        assert str(last_status(app).reason) == f"{GAME} started"
        if app.hardware.evict(kept.files):
            wait_for(
                lambda: (
                    app._caching.wake() or app.hardware.cached(kept.files).size >= kept.size_bytes
                )
            )
    assert clock.look(3) == GAME
    assert clock.look(10) is None
    warm(app, kept), warm(app, timed)
    again = ask(app, kept, STORY).finished
    assert again.reused_tokens == again.prompt_tokens - 1
    assert app.settings.now.kept == (kept.path,)


def test_a_long_read_into_the_page_cache_does_not_delay_it(app, tiny, tmp_path, monkeypatch):
    reading, over = threading.Event(), threading.Event()
    monkeypatch.setattr(CacheKeeper, "tend", lambda *_: {reading.set() or over.wait(60)})
    app.settings.update(step_aside=True, step_aside_for=(GAME,), keep_cached=True)
    app.start()
    assert reading.wait(60)
    with playing(tmp_path / GAME):
        wait_for(lambda: app.residents.snapshot.aside_for, 30)
        over.set()


def test_the_card_can_be_taken_back_and_the_switch_is_obeyed(app, tmp_path):
    app.settings.update(step_aside_for=(GAME,))
    clock = Clock(app)
    with playing(tmp_path / GAME):
        assert clock.look() is None
        app.settings.update(step_aside=True)
        assert clock.look() == GAME
        app.settings.update(step_aside=False)
        assert clock.look() is None
        app.settings.update(step_aside=True)
        assert clock.look() == GAME
        app.aside.come_back()
        assert clock.look(20) is None


@unless_wine("Wine does not tell the name of another process.")
def test_a_program_that_pushes_it_off_the_card(rpc, add_model, monkeypatch, tmp_path):
    (host,) = rpc(12 * GIB)
    win32 = FakeWin32(monkeypatch, name=host)
    with Preheat(hardware=Hardware(Windows())) as app, playing(tmp_path / "paint.py") as rival:
        app.settings.update(rpc_hosts=(host,), standby=False, step_aside=True)
        model = app.library.resolve(add_model("m", shapes.DENSE))
        app.library.rescan()
        app.selection.tune(model, Tuning(gpu_layers=99))
        clock = Clock(app)
        app.start()

        def replay(*trace):
            """MiB on the card: Preheat's, and the other program's."""
            for ours, theirs in trace:
                pids = [one.pid for one in app.residents.snapshot.residents]
                win32.processes = {4: (900 * MIB, 0), rival.pid: (theirs * MIB, 0)}
                win32.processes |= dict.fromkeys(pids, (ours * MIB, 0))
                clock.look()
            return app.residents.snapshot.aside_for

        replay((0, 0))
        app.residents.keep(model)
        assert warm(app, model).buffers.devices
        assert replay((300, 0), (300, 2000), (300, 6000), (300, 6000), (300, 0)) is None
        assert "python" in replay((300, 9000), (120, 11_200), (0, 11_300)).lower()
        assert app.residents.snapshot.holdings == ()

        meanwhile = ask(app, model).resident
        assert not meanwhile.buffers.devices
        assert replay(*[(0, 11_300)] * 30, *[(0, 0)] * 10, (0, 11_300), *[(0, 0)] * 10)
        assert warm(app, model) is meanwhile
        assert replay(*[(0, 0)] * 10) is None
        wait_for(lambda: warm(app, model).buffers.devices)
