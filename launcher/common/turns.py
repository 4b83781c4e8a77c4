"""Lets the window draw without sharing Python's lock with long loops on other threads.

Qt takes the lock anew for every call into Python, so one busy thread makes a frame several times
slower. Where there is no window, `give_way` never waits.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT_SECONDS = 0.1
_TURN_SECONDS = 0.005  # after a wait, so that a window that never rests cannot starve a loop

_clear = threading.Event()
_clear.set()
_turn = threading.local()


@contextmanager
def right_of_way() -> Iterator[None]:
    """Makes long loops wait. Only the GUI thread may use it."""
    outermost = _clear.is_set()
    _clear.clear()
    try:
        yield
    finally:
        if outermost:
            _clear.set()


def give_way() -> None:
    """Lets the window draw. A long loop calls this at each step."""
    if _clear.is_set() or threading.current_thread() is threading.main_thread():
        return
    if time.monotonic() > getattr(_turn, "ends", 0.0):
        _clear.wait(_LONGEST_WAIT_SECONDS)
        _turn.ends = time.monotonic() + _TURN_SECONDS
