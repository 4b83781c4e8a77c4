"""Opens the window, or says which system library it lacks."""

import ctypes
import gc
import os
import re
import sys
from pathlib import Path

from launcher.common.errors import PreheatError

_DEBIAN_PACKAGES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libX11-xcb.so.1": "libx11-xcb1",
}


def missing_library(error: Exception) -> PreheatError:
    found = re.search(r"(lib[\w.+-]+?)\.so\.(\d+): cannot open", str(error))
    if not found:
        return PreheatError(f"Qt cannot start: {error}. Reinstall Preheat.")
    library = f"{found[1]}.so.{found[2]}"
    package = (
        _DEBIAN_PACKAGES.get(library)
        or found[1].lower() + ("-" if found[1][-1] in "1234567890" else "") + found[2]
    )
    return PreheatError(
        f"The window needs the system library {library}. Install it: on Debian or Ubuntu, "
        f"“sudo apt install {package}”."
    )


def _check_display(plugins: Path) -> None:
    """Qt would abort the process over either fault, without naming it."""
    platform = os.environ.get("QT_QPA_PLATFORM") or (
        "wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb"
    )
    if platform != "xcb":
        return
    if not os.environ.get("DISPLAY"):
        raise PreheatError(
            "There is no display for the window. Use “preheat serve”, or see “preheat --help”."
        )
    ctypes.CDLL(str(plugins / "platforms" / "libqxcb.so"))


def open_window(model: str | None, minimized: bool) -> int:
    gc.disable()  # it would slow the imports; the window collects on a timer of its own
    try:
        from launcher.ui.application import plugin_folder, run

        if sys.platform == "linux":
            _check_display(plugin_folder())
    except (ImportError, OSError) as error:
        raise missing_library(error) from error
    return run(model, minimized=minimized)
