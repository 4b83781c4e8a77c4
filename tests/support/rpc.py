"""A real llama.cpp RPC server on loopback. Only the size of its device's memory is made up."""

import ctypes
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from launcher.forecast.machine.machine import DRIVER_ALLOWANCE, REMOTE_RESERVE
from tests.support.waiting import wait_for

MARGIN = DRIVER_ALLOWANCE + REMOTE_RESERVE  # of a device, which no model gets
_GET_MEMORY = 2  # its place in ggml_backend_device_i


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rpc_server(size):
    port = free_port()
    command = [sys.executable, "-m", __name__, f"127.0.0.1:{port}", str(size)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=Path(__file__).parents[2]
    ) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _serve(address, size):
    from launcher.worker.insides import native

    pointer, count = ctypes.c_void_p, ctypes.c_size_t

    @ctypes.CFUNCTYPE(None, pointer, ctypes.POINTER(count), ctypes.POINTER(count))
    def memory(_, free, total):
        free[0] = total[0] = size

    native.start()
    cpu = native.function("ggml_backend_dev_by_type", pointer, ctypes.c_int)(0)
    (pointer * 3).from_address(cpu)[_GET_MEMORY] = ctypes.cast(memory, pointer)
    start = native.function(
        "ggml_backend_rpc_start_server",
        None,
        ctypes.c_char_p,
        ctypes.c_char_p,
        count,
        count,
        pointer,
    )
    start(address.encode(), None, 1, 1, (pointer * 1)(cpu))


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
