"""Runs the whole suite in a few processes. Most tests spend their time starting a worker, on one
core. A run of chosen tests, or with -s, stays in one process."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock

_PROCESSES = 3


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config):
    option = config.option
    chosen = option.file_or_dir or option.keyword or "-m" in config.invocation_params.args
    watched = option.capture == "no" or option.usepdb or option.collectonly
    if option.numprocesses is None and not (chosen or watched or hasattr(config, "workerinput")):
        option.numprocesses, option.dist = _PROCESSES, "worksteal"
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """A process holds a lock of its own during a test, and for one that is `alone` all locks."""
    if not (worker := getattr(item.config, "workerinput", None)):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    everyone = [f"gw{number}" for number in range(worker["workercount"])]
    with ExitStack() as held:
        with FileLock(folder / "gate.lock"):
            for name in everyone if item.get_closest_marker("alone") else [worker["workerid"]]:
                held.enter_context(FileLock(folder / f"{name}.lock"))
        return (yield)
