"""Keeps the engine from reading a file whole as it maps it."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_void_p

from launcher.worker.insides import native
from launcher.worker.insides.structures import ggml_backend_reg

_Finder = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)


@contextmanager
def unread() -> Iterator[None]:
    """The engine has no option for this, but does without the read on a NUMA machine, so for a
    while its CPU backend says that this is one. Its loader for Windows takes no notice."""
    interface = ggml_backend_reg.from_address(native.cpu_backend()).iface
    original = interface.get_proc_address or 0
    yes = ctypes.CFUNCTYPE(c_bool)(lambda: True)

    def find(backend: int, name: bytes) -> int | None:
        if name == b"ggml_backend_cpu_is_numa":
            return ctypes.cast(yes, c_void_p).value
        return _Finder(original)(backend, name) or None

    finder = _Finder(find)
    interface.get_proc_address = ctypes.cast(finder, c_void_p)
    try:
        yield
    finally:
        interface.get_proc_address = original
