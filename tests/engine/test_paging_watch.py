"""A real model on a real RPC device, with Windows' counters faked around it."""

import os
import time

import psutil
import pytest

from launcher.app import Preheat
from launcher.common.units import GIB, MIB
from launcher.hardware.probe import Hardware
from launcher.hardware.windows.system import Windows
from launcher.residency.policy import scheduler
from tests.support import shapes
from tests.support.fake_win32 import FakeWin32
from tests.support.prompts import tokens
from tests.support.status import last_status
from tests.support.talk import ask, generate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine


def test_a_game_pages_the_model_out_and_keep_warm_brings_it_back(rpc, add_model, monkeypatch):
    (host,) = rpc(12 * GIB)
    win32, events, step = FakeWin32(monkeypatch, name=host), [], scheduler.schedule
    monkeypatch.setattr(
        scheduler,
        "schedule",
        lambda state, event, now: events.append(type(event).__name__) or step(state, event, now),
    )
    with Preheat(hardware=Hardware(Windows())) as app:
        app.settings.update(rpc_hosts=(host,), standby=False)
        model = app.library.resolve(add_model("m", shapes.DENSE))
        app.library.rescan()
        app.start()
        app.residents.keep(model)
        pid = ask(app, model, "A conversation").resident.pid
        ask(app, model, tokens(600))  # from which its usual pace is known

        def look(ours, game):
            win32.processes = {pid: (ours, 0), os.getpid(): (game, 0)}
            app.telemetry.flush()
            app._paging.look()
            app._supervisor.settle()
            return app.residents.condition(last_status(app))

        assert look(300 * MIB, 0) == "warm"
        assert look(0, 12 * GIB - 100 * MIB) == "paged-out"
        worker = psutil.Process(pid)
        worker.suspend()  # for as long as the system takes to page it back in
        job = app.residents.submit(model, generate("A conversation"), "test")
        time.sleep(1.5)
        worker.resume()
        job.wait(60)
        app.telemetry.flush()
        (record,) = app.telemetry.requests(1)
        assert (record.start, record.causes[0].code) == ("hidden", "other-program")
        assert "Heartbeat" not in events

        look(0, 0)
        wait_for(lambda: "Ponged" in events)
        assert look(300 * MIB, 0) == "warm"
        again = ask(app, model, "A conversation")
        assert (again.resident.pid, again.finished.reused_tokens) == (
            pid,
            again.finished.prompt_tokens - 1,
        )
