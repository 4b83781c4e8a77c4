"""Finds running programs by the names that people know them by."""

import ntpath
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import psutil

# These say nothing by their own name: what counts is the file that they run.
_RUNNERS = re.compile(r"(python|pythonw|pypy)[\d.]*|(ba|da|z)?sh|node|javaw?|mono|wine[\w-]*")
_FULL_PASS_EVERY = 10  # a process can turn into another program at any age

T = TypeVar("T")


def _bare(path: str) -> str:
    return ntpath.basename(path).casefold().removesuffix(".exe")


def _plain(path: str) -> str:
    return path.replace("\\", "/").casefold().rstrip("/") + "/"


def _is_zombie(process: psutil.Process) -> bool:
    """Windows has no zombies, and lists all its processes to tell the status of one."""
    return not psutil.WINDOWS and process.status() == psutil.STATUS_ZOMBIE


def _if_told(ask: Callable[[], T]) -> T | None:
    """The system may refuse one fact about a process, and still give the others."""
    with suppress(psutil.AccessDenied, OSError):
        return ask()
    return None


def files_of(process: psutil.Process) -> list[str]:
    """Returns its executable under each of its names, and the script that it runs."""
    if _is_zombie(process):
        return []
    program, *arguments = _if_told(process.cmdline) or [""]
    files = [_if_told(process.name), _if_told(process.exe), program]
    script = next((word for word in arguments if not word.startswith("-")), None)
    if script and "-c" not in arguments[:2] and _RUNNERS.fullmatch(_bare(program)):
        files.append(script)
        with suppress(psutil.AccessDenied):
            files.append(os.path.join(process.cwd(), script))
    return list(filter(None, files))


def _match(entries: Sequence[str], files: Sequence[str]) -> str | None:
    """An entry is a name, with or without “.exe”, or the path of a file or of a folder."""
    for entry in entries:
        is_path = bool(re.search(r"[/\\]", entry))
        for file in files:
            if _plain(file).startswith(_plain(entry)) if is_path else _bare(file) == _bare(entry):
                return ntpath.basename(file)
    return None


def entries_of(pid: int, entries: Sequence[str]) -> list[str]:
    """Returns every entry that a process matches."""
    with suppress(psutil.Error, OSError):
        files = files_of(psutil.Process(pid))
        return [entry for entry in entries if _match([entry], files)]
    return []


class Program(NamedTuple):
    name: str  # as an entry
    started: float  # seconds since the epoch


def program_name(process: psutil.Process) -> str | None:
    """A runner that runs no file has no name that would tell it from others."""
    files = files_of(process)
    is_runner = any(_RUNNERS.fullmatch(_bare(file)) for file in files)
    name = ntpath.basename(files[-1 if is_runner else 0]) if files else ""
    return name if name and not _RUNNERS.fullmatch(_bare(name)) else None


def program_behind(own_port: int, peer_port: int) -> Program | None:
    """Finds the other program at the far end of a loopback connection. That takes tens of
    milliseconds. A program with several processes started with the first of them."""
    with suppress(psutil.Error, OSError):
        for found in psutil.net_connections("tcp"):
            ports = (found.laddr[1:], found.raddr[1:])
            if ports != ((peer_port,), (own_port,)) or found.pid in (None, 0, os.getpid()):
                continue
            process = psutil.Process(found.pid)
            name = program_name(process)
            while name and (parent := process.parent()) and program_name(parent) == name:
                process = parent
            return Program(name, process.create_time()) if name else None
    return None


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        return process.is_running() and not _is_zombie(process)
    return False


class ProgramFinder:
    """Most looks inspect only the processes that are new."""

    def __init__(self) -> None:
        self._entries: Sequence[str] = ()
        self._cleared: set[int] = set()
        self._looks = 0

    def running(self, entries: Sequence[str], own: Collection[int]) -> dict[int, str]:
        """Returns the name of each listed program, by process. Those in `own` are never taken for
        one."""
        if not entries:
            return {}
        full = entries != self._entries or self._looks % _FULL_PASS_EVERY == 0
        self._entries, self._looks = entries, self._looks + 1
        pids, found = set(psutil.pids()) - set(own), {}
        for pid in sorted(pids if full else pids - self._cleared):
            with suppress(psutil.Error, OSError):
                if name := _match(entries, files_of(psutil.Process(pid))):
                    found[pid] = name
        if full:
            self._cleared = pids - found.keys()
        return found
