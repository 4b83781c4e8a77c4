"""Starting at login, in the tray. The system's own entry is the only record of the choice."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from launcher.common.errors import write_error
from launcher.common.files import write_atomically

_RUN_KEY = r"Software\Microsoft\Windows\CurrentVersion\Run"
_NAME = "Preheat"  # the installer writes the same value


def _command() -> list[str]:
    program, windows = Path(sys.executable), sys.platform == "win32"
    if getattr(sys, "frozen", False):
        return [
            os.environ.get("APPIMAGE")
            or str(program.with_stem("preheatw") if windows else program),
            "--minimized",
        ]
    return [
        str(program.with_stem("pythonw") if windows else program),
        "-P",
        "-m",
        "launcher",
        "--minimized",
    ]


def _desktop_file() -> Path:
    return Path(
        os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "autostart", "preheat.desktop"
    )


def _quoted(argument: str) -> str:
    """Quotes by the Desktop Entry rules: once for the command, and again for the file."""
    return (
        '"' + re.sub(r'(["`$\\])', r"\\\1", argument).replace("\\", "\\\\").replace("%", "%%") + '"'
    )


def is_enabled() -> bool:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            return bool(winreg.QueryValueEx(key, _NAME)[0])
        return False
    return os.path.exists(_desktop_file())


def set_enabled(enabled: bool) -> None:
    try:
        if sys.platform == "win32":
            import winreg

            with (
                winreg.CreateKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key,
                suppress(FileNotFoundError),
            ):
                if enabled:
                    winreg.SetValueEx(
                        key, _NAME, 0, winreg.REG_SZ, subprocess.list2cmdline(_command())
                    )
                else:
                    winreg.DeleteValue(key, _NAME)
        elif enabled:
            command = " ".join(map(_quoted, _command()))
            entry = f"[Desktop Entry]\nType=Application\nName={_NAME}\nExec={command}\n"
            write_atomically(_desktop_file(), os.fsencode(entry))
        else:
            _desktop_file().unlink(missing_ok=True)
    except OSError as error:
        raise write_error("the start-at-login entry", error) from error
