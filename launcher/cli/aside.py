"""`aside`: runs a command while the running Preheat leaves the card alone."""

import os
import shutil
import signal
import subprocess
import sys
from typing import Annotated, NoReturn

import typer

from launcher.cli.options import (
    command_line,
)
from launcher.cli.output import note
from launcher.common.errors import PreheatError, os_reason
from launcher.models.names import printable
from launcher.server.control.client import order
from launcher.storage.profile import Profile

_CANNOT_RUN, _NOT_FOUND = 126, 127  # as a shell says it


def _environment() -> dict[str, str]:
    """The packaged Preheat's libraries must not stand in for the command's."""
    environment = dict(os.environ)
    if getattr(sys, "frozen", False):
        environment = {k: v for k, v in environment.items() if not k.startswith("_PYI_")}
        environment.pop("LD_LIBRARY_PATH", None)
        if original := environment.pop("LD_LIBRARY_PATH_ORIG", None):
            environment["LD_LIBRARY_PATH"] = original
    return environment


def _become(path: str, command: list[str]) -> NoReturn:
    """This process lives exactly as long as the command, which is what Preheat watches."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetDllDirectoryW(None)  # likewise: it is inherited
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is the command's to answer
        status = subprocess.call([path, *command[1:]], env=_environment())
        sys.exit(ctypes.c_int32(status).value)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execve(path, command, _environment())


@command_line.command("aside", context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="A game, say.")],
) -> None:
    """Frees the graphics card while a command runs, and exits with its status."""
    # The command runs whatever state Preheat is in: a game must start.
    path = shutil.which(command[0]) or (os.path.exists(command[0]) and command[0])
    if not path:
        note(f"Error: There is no program “{command[0]}”. Check its name or its path.")
        sys.exit(_NOT_FOUND)
    try:
        program = (os.getpid(), printable(os.path.basename(path)))
        order(Profile.current(), "aside", program=program, to_all=True)
    except PreheatError as error:
        if error.code != "not-running":
            note(error.message)
    try:
        _become(path, command)
    except OSError as error:
        note(f"Error: Cannot run {path}: {os_reason(error)}. Check that it is a program.")
        sys.exit(_CANNOT_RUN)
