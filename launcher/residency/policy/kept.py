"""A model that is kept warm, and when to try loading it again. Pure."""

import math
from dataclasses import dataclass, replace

from launcher.common.errors import PreheatError
from launcher.residency.policy.target import Target

RETURN_SECONDS = 5.0  # so that a client's run of requests to another model does not thrash
CRASH_ATTEMPTS = 3
LOOK_AGAIN_SECONDS = 30.0  # for room that another program may have given up
_STABLE_SECONDS = 60.0  # a crash after this long is not part of a loop
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 300.0


@dataclass(frozen=True)
class Kept:
    target: Target
    due_at: float = -math.inf  # for the next attempt, while it is not loaded
    failures: int = 0
    returning: bool = False  # it has had its turn, so it gives others a moment before it is back
    waits_for: frozenset[str] | None = None  # the models that must leave; empty if none may

    def after_failed_load(self, error: PreheatError, now: float) -> "Kept":
        """A fault of the file waits for the file or the settings to change. Others may pass."""
        pause = min(_FIRST_RETRY_SECONDS * 2 ** min(self.failures, 20), _LONGEST_RETRY_SECONDS)
        lasting = error.lasting or error.code == "bad-file"
        due_at = math.inf if lasting else now + pause
        return Kept(self.target, due_at, self.failures + 1, returning=True)

    def after_crash(self, ran_seconds: float) -> "Kept":
        failures = 1 if ran_seconds > _STABLE_SECONDS else self.failures + 1
        due_at = math.inf if failures >= CRASH_ATTEMPTS else -math.inf
        return replace(self, failures=failures, due_at=due_at)

    def after_change_of_room(self) -> "Kept":
        return self if self.waits_for is None else replace(self, due_at=-math.inf)
