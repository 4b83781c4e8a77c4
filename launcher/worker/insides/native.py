"""The parts of the engine that llama-cpp-python does not bind: devices, threads and the log."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Literal

from llama_cpp import llama_cpp as llama

from launcher.common.errors import PreheatError
from launcher.models.layout import REMOTE, EngineDevice
from launcher.worker.insides import structures

# The engine logs this when it is done with the header and about to need the weights.
NEEDS_WEIGHTS = "loading model tensors"
_GPU_TYPES = (structures.GGML_BACKEND_DEVICE_TYPE_GPU, structures.GGML_BACKEND_DEVICE_TYPE_IGPU)
_FOLDER = Path(llama._base_path)
os.environ["MTMD_CPP_LIB"] = str(_FOLDER)  # or it would be taken from another build of the engine


@cache
def _libraries() -> list[ctypes.CDLL]:
    # A handle on Linux also finds the symbols of its dependencies. Opening those by file name
    # would load second copies, because a wheel stores each link to a library as a copy of it.
    if sys.platform != "win32":
        return [llama._lib]
    names = [f"{prefix}ggml{part}.dll" for prefix in ("", "lib") for part in ("", "-base", "-rpc")]
    return [llama._lib, *(ctypes.CDLL(str(_FOLDER / n)) for n in names if (_FOLDER / n).exists())]


@cache
def function(name: str, result: Any, *arguments: Any) -> Any:
    """Raises `AttributeError` if this build of the engine lacks the function."""
    for library in _libraries():
        if hasattr(library, name):
            return ctypes.CFUNCTYPE(result, *arguments)((name, library))
    raise AttributeError(name)


def cpu_backend() -> int:
    start()
    device_of_type = function("ggml_backend_dev_by_type", c_void_p, c_int)
    device = device_of_type(structures.GGML_BACKEND_DEVICE_TYPE_CPU)
    return int(function("ggml_backend_dev_backend_reg", c_void_p, c_void_p)(device))


def cpu_function(name: str, result: Any, *arguments: Any) -> Any:
    """Returns one of the CPU backend's, which may be a library that the engine loaded by itself."""
    find = function("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
    if not (address := find(cpu_backend(), name.encode())):
        raise AttributeError(name)
    return ctypes.CFUNCTYPE(result, *arguments)(address)


class _Log:
    """Passes the engine's log to stderr and remembers its errors, which name the cause."""

    def __init__(self) -> None:
        self.errors: deque[str] = deque(maxlen=12)
        self.listener: Callable[[str], None] | None = None
        self.callback = llama.llama_log_callback(self._write)

    def _write(self, level: int, text: bytes, _: object) -> None:
        if level == structures.GGML_LOG_LEVEL_DEBUG:
            return
        line = text.decode(errors="replace")
        if level == structures.GGML_LOG_LEVEL_ERROR:
            self.errors.append(line.strip())
        if self.listener:
            self.listener(line)
        os.write(2, text)


log = _Log()
llama.llama_log_set(log.callback, c_void_p())


@cache
def start() -> None:
    """Starts the backends. Until then the process holds nothing on a GPU."""
    if not function("ggml_backend_reg_count", c_size_t)():  # a build with loadable backends
        function("ggml_backend_load_all_from_path", None, c_char_p)(str(_FOLDER).encode())
    llama.llama_backend_init()


@cache
def _devices_at(host: str) -> list[int]:
    try:
        add_server = function("ggml_backend_rpc_add_server", c_void_p, c_char_p)
    except AttributeError:
        raise PreheatError(
            "This engine was built without RPC. Remove the RPC hosts, or use another engine.", "rpc"
        ) from None
    backend = add_server(host.encode())
    if not backend:
        raise PreheatError(
            f"The RPC host {host} does not answer. Start its server, or remove it in Settings.",
            "rpc",
        )
    function("ggml_backend_register", None, c_void_p)(backend)
    count = function("ggml_backend_reg_dev_count", c_size_t, c_void_p)(backend)
    device = function("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)
    return [device(backend, index) for index in range(count)]


def device_name(handle: int) -> str:
    return str(function("ggml_backend_dev_name", c_char_p, c_void_p)(handle).decode())


def local_gpus() -> dict[str, int]:
    start()
    count = function("ggml_backend_dev_count", c_size_t)()
    handles = map(function("ggml_backend_dev_get", c_void_p, c_size_t), range(count))
    kind = function("ggml_backend_dev_type", c_int, c_void_p)
    gpus = {device_name(h): h for h in handles if kind(h) in _GPU_TYPES}
    return {name: handle for name, handle in gpus.items() if not name.startswith(REMOTE)}


def remote_gpus(hosts: Sequence[str], number: int) -> dict[str, int]:
    """Returns the devices on the host of device `number`, where `hosts` gives each device's host.

    No other host is called: a server takes one client at a time, and may have another worker.
    """
    first = hosts.index(hosts[number])
    return {f"{REMOTE}{at}": h for at, h in enumerate(_devices_at(hosts[number]), first)}


def all_gpus(rpc_hosts: Sequence[str]) -> dict[str, int]:
    local = local_gpus()
    remote = [handle for host in dict.fromkeys(rpc_hosts) for handle in _devices_at(host)]
    return local | {f"{REMOTE}{number}": handle for number, handle in enumerate(remote)}


def describe(name: str, handle: int) -> EngineDevice:
    """Asks for the device's memory, which makes its driver create a context."""
    properties = structures.ggml_backend_dev_props()
    get_properties = function("ggml_backend_dev_get_props", None, c_void_p, c_void_p)
    get_properties(handle, ctypes.byref(properties))
    kind: Literal["discrete", "integrated", "remote"] = "discrete"
    if name.startswith(REMOTE):
        kind = "remote"
    elif properties.type == structures.GGML_BACKEND_DEVICE_TYPE_IGPU:
        kind = "integrated"
    return EngineDevice(
        name=name,
        description=properties.description.decode(errors="replace"),
        kind=kind,
        total_bytes=properties.memory_total or None,
        free_bytes=properties.memory_free if properties.memory_total else None,
        pci_address=properties.device_id.decode() if properties.device_id else None,
    )


def new_thread_pool(threads: int) -> int | None:
    """Makes a pool, without which an engine that lacks OpenMP starts threads for every graph."""
    parameters = ctypes.byref(structures.ggml_threadpool_params())
    function("ggml_threadpool_params_init", None, c_void_p, c_int)(parameters, threads)
    pool: int | None = cpu_function("ggml_threadpool_new", c_void_p, c_void_p)(parameters)
    return pool


def attach_thread_pool(context: Any, pool: int) -> None:
    function("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)(context, pool, pool)


def tensors_in_ram(pattern: str | None) -> Any:
    """Returns the overrides that keep the tensors whose names match `pattern` off the cards."""
    overrides = (structures.llama_model_tensor_buft_override * 2)()  # an empty one ends the list
    if pattern:
        overrides[0].pattern = pattern.encode()
        overrides[0].buft = function("ggml_backend_cpu_buffer_type", c_void_p)()
    return overrides
