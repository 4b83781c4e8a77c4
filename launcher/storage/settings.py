"""The user's settings, as one JSON file that the window and the command line may share."""

import json
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from launcher.chat.requests import CheckedSampling
from launcher.common.errors import PreheatError, os_reason
from launcher.common.files import locked, set_aside, write_atomically
from launcher.common.parsing import stored_duration
from launcher.common.signal import Signal
from launcher.common.units import GIB
from launcher.hardware.types import DRIVE_CLASSES
from launcher.models.tuning import Tuning

FORMAT_VERSION = 1
DEFAULT_PORT = 11435
MOST_LOADED_MODELS = 16
_SETS = ("folders", "step_aside_for", "allowed_origins", "allowed_hosts")


class Settings(Struct, frozen=True, kw_only=True):
    folders: tuple[str, ...] = ()
    download_folder: str | None = None
    chosen: str | None = None  # a model's key: its path, with the tag if it is one of Ollama's
    tuning: dict[str, Tuning] = {}  # by the model's path
    sampling: dict[str, CheckedSampling] = {}  # by its key, for what a request leaves open
    system_prompts: dict[str, str] = {}  # likewise
    drive_classes: dict[str, str] = {}  # by mount point, in place of what is detected
    pinned: str | None = None  # the key of the model for which Keep warm was last turned on
    also_pinned: tuple[str, ...] = ()  # the others that are kept warm, earliest first
    max_loaded_models: Annotated[int, Meta(ge=1, le=MOST_LOADED_MODELS)] = 4
    idle: str = "5 min"  # in words, because tools disagree on whether 0 means "now" or "never"
    warm_up: bool = True
    standby: bool = True
    keep_cached: bool = False
    release_on_battery: bool = False
    step_aside: bool = False
    step_aside_for: tuple[str, ...] = ()  # programs, by name or by path
    resume_conversations: bool = True
    conversations_limit_bytes: Annotated[int, Meta(ge=0)] = 4 * GIB
    context_may_spill: bool = False  # from the card into RAM, as it grows
    rpc_hosts: tuple[str, ...] = ()
    engine: str | None = None
    offer_gpu_engine: bool = True
    serve: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = DEFAULT_PORT
    api_key: str | None = None
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    ignore_unusable_tools: bool = False
    clients_may_download: bool = False
    keep_chats: bool = True
    list_width: Annotated[int, Meta(ge=0, le=10_000)] | None = None  # in the window; 0 hides it
    theme: Literal["system", "light", "dark"] = "system"

    def __post_init__(self) -> None:
        stored_duration(self.idle)
        for kind in set(self.drive_classes.values()) - set(DRIVE_CLASSES):
            raise PreheatError(
                f"“{kind}” is not a drive class. Use one of {', '.join(DRIVE_CLASSES)}."
            )

    def differs_in_forecasts(self, other: "Settings") -> bool:
        keys = (
            "tuning",
            "drive_classes",
            "warm_up",
            "standby",
            "rpc_hosts",
            "engine",
            "max_loaded_models",
        )
        return any(getattr(self, key) != getattr(other, key) for key in keys)

    @property
    def kept(self) -> tuple[str, ...]:
        return (*self.also_pinned, self.pinned) if self.pinned else self.also_pinned

    @property
    def conversation_room(self) -> int:
        """The bytes that saved conversations may take."""
        return self.conversations_limit_bytes if self.resume_conversations else 0

    @property
    def idle_seconds(self) -> float:
        seconds = stored_duration(self.idle)
        return math.inf if seconds is None else seconds


def _as_settings(stored: dict[str, Any]) -> Settings:
    return msgspec.convert(stored, Settings, strict=False)  # so "8080" is a port too


def _is_valid(key: str, value: Any) -> bool:
    try:
        _as_settings({key: value})
    except (msgspec.ValidationError, PreheatError, UnicodeError):
        return False
    return True


def _valid_part(stored: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A table loses only its bad entries."""
    valid, faults = {}, []
    for key, value in stored.items():
        if _is_valid(key, value):
            valid[key] = value
            continue
        faults.append(f"“{key}” has a value that cannot be used")
        if isinstance(value, dict) and _is_valid(key, {}):
            valid[key] = {
                name: entry for name, entry in value.items() if _is_valid(key, {name: entry})
            }
    return valid, faults


class SettingsFile:
    """A change touches only its own keys, so other programs' changes and unknown keys stay."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self._path = path
        self._notify = notify
        self._lock = threading.RLock()
        self._writer: ThreadPoolExecutor | None = None
        self._overridden: set[str] = set()
        self.changed: Signal[[Settings, Settings]] = Signal()
        try:
            stored = self._read()
        except PreheatError as error:
            stored = {}
            notify(error.message)
        self.now = _as_settings(stored)

    def update(self, *, save: bool = True, **changes: Any) -> None:
        """A change that is not saved, or cannot be, holds until Preheat quits."""
        with self._lock:
            before = self.now
            self.now = replace(before, **changes)
            if self.now == before:
                return
            lasting = {k: v for k, v in changes.items() if save and k not in self._overridden}
            if lasting and self._writer:
                self._writer.submit(self._try_to_save, before, lasting)
            elif lasting:
                self._try_to_save(before, lasting)
        self.changed.emit(before, self.now)

    def override(self, **changes: Any) -> None:
        """For this run: neither these values nor later changes to them are saved."""
        self._overridden |= changes.keys()
        self.update(**changes)

    def save_in_background(self) -> None:
        """From now on `update` does not wait for the disk. `close` does."""
        self._writer = self._writer or ThreadPoolExecutor(1, "settings")

    def flush(self) -> None:
        """Returns when every change so far is on the disk."""
        with self._lock:
            saved = self._writer.submit(lambda: None) if self._writer else None
        if saved:
            saved.result()

    def close(self) -> None:
        with self._lock:
            writer, self._writer = self._writer, None
            if writer:
                writer.shutdown()

    def _try_to_save(self, before: Settings, changes: dict[str, Any]) -> None:
        try:
            self._save(before, changes)
        except PreheatError as error:
            self._notify(error.message)

    def _save(self, before: Settings, changes: dict[str, Any]) -> None:
        with locked(self._path, 2):
            stored = self._read()
            for key, value in changes.items():
                old = getattr(before, key)
                if isinstance(value, dict):  # likewise entry by entry
                    theirs = {
                        k: v for k, v in stored.get(key, {}).items() if k in value or k not in old
                    }
                    stored[key] = theirs | {k: v for k, v in value.items() if old.get(k) != v}
                elif key in _SETS:
                    staying = [one for one in stored.get(key, ()) if one in value or one not in old]
                    added = [one for one in value if one not in old]
                    stored[key] = list(dict.fromkeys((*staying, *added)))
                else:
                    stored[key] = value
            self._write(stored)

    def _write(self, stored: dict[str, Any]) -> None:
        text = json.dumps(
            {"version": FORMAT_VERSION, **stored}, indent=2, default=msgspec.to_builtins
        )
        write_atomically(self._path, text.encode() + b"\n", private=True)  # it may hold an API key

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(
                self._path.read_bytes()
            )  # takes UTF-8 and UTF-16, with or without BOM
            if not isinstance(stored, dict):
                raise ValueError("it is not a JSON object")
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise PreheatError(
                f"Cannot read {self._path}: {os_reason(error)}. "
                "Changes last only until Preheat quits."
            ) from error
        except (ValueError, RecursionError) as error:
            self._set_aside(str(error), {})
            return {}
        version = stored.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise PreheatError(
                f"{self._path} is from a newer Preheat, and is left as it is. "
                "Update Preheat to use it."
            )
        valid, faults = _valid_part(stored)
        if faults:
            self._set_aside(", ".join(faults), valid)
        return valid

    def _set_aside(self, fault: str, valid: dict[str, Any]) -> None:
        try:
            kept = set_aside(self._path)
        except OSError as error:
            raise PreheatError(
                f"{self._path} is damaged ({fault}) and cannot be moved. Repair or delete it."
            ) from error
        if valid:
            self._write(valid)
        rest = "The other settings are unchanged" if valid else "Preheat uses its defaults"
        self._notify(f"The settings file is damaged ({fault}). It is kept as {kept}. {rest}.")
