"""The command, as a real process."""

import json
import subprocess
import sys
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "launcher"]
QUICK = [sys.executable, "-m", "tests.support.quick"]


def preheat(*arguments, status=0, command=COMMAND):
    done = subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=150,
        check=False,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return (
        json.loads(done.stdout)
        if "--json" in arguments and not status
        else done.stdout + done.stderr
    )


@contextmanager
def serving():
    command = [*COMMAND, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            yield server, next(word for word in server.stdout.readline().split() if "://" in word)
        finally:
            server.terminate()
