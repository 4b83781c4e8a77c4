"""One window for each profile: a second start hands its argument to the first."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from launcher.common.cache import digest
from launcher.common.errors import PreheatError
from launcher.common.files import locked
from launcher.models.names import printable
from launcher.storage.profile import Profile

_PATIENCE_SECONDS = 25.0  # the other may be starting, or saving a conversation as it quits
_RETRY_SECONDS = 0.1


def _hand_over(profile: Profile, model: str) -> bool:
    from launcher.server.control.client import order  # a first start does without

    try:
        order(profile, "show", printable(model), to_all=True)
    except PreheatError:
        return False
    return True


def claim_window(profile: Profile, model: str, running: ExitStack) -> bool:
    """Returns whether this is the first window, which it stays until `running` closes."""
    # The profile's own folder may be read-only.
    lock = Path(tempfile.gettempdir(), f"preheat-{digest(os.path.realpath(profile.data))}")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            running.enter_context(locked(lock, 0))
        except PreheatError as error:
            if error.code != "busy":  # no lock can be made, which must not keep the window shut
                return True
            if _hand_over(profile, model):
                return False
            time.sleep(_RETRY_SECONDS)
        else:
            return True
    raise PreheatError("Another Preheat is running but does not answer. End it, then start again.")
