"""When to give the card to another program, and when to take it back. Pure."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from launcher.common.units import MIB
from launcher.waits.reasons import Reason, Why

Kind = Literal["command", "listed", "pressure"]

RIVAL_BYTES = 768 * MIB  # less is a desktop's own coming and going
_NEARLY_FULL = 384 * MIB
_CONFIRM_SECONDS = 1.5  # so that one odd reading unloads nothing
_CALM_SECONDS: dict[Kind, float] = {"command": 0.0, "listed": 15.0, "pressure": 30.0}
_RELAPSE_SECONDS = 600.0
_MOST_RELAPSES = 5


@dataclass(frozen=True)
class Claimant:
    """The program that wants the card."""

    kind: Kind
    name: str

    @property
    def reason(self) -> Reason:
        why = Why.CARD_NEEDED if self.kind == "pressure" else Why.PROGRAM_STARTED
        return Reason(why, self.name)


@dataclass(frozen=True)
class CardUse:
    """One card that has Preheat's models, or had them when it stepped aside. Sizes are bytes."""

    total: int
    others: int  # held by other programs
    usual: int  # what they held when the models loaded
    ours: int  # what the models take of it when they are all there
    displaced: bool = False  # the system has moved some of that off the card

    @property
    def _rival(self) -> bool:
        return self.others - self.usual >= RIVAL_BYTES

    @property
    def _spare(self) -> int:
        return self.total - self.others - self.ours

    @property
    def contested(self) -> bool:
        """A model that was too large to begin with, or that was evicted for being idle, is no
        other program's doing. Nor is a program that fits beside it a reason to leave."""
        crowded = self._spare < (RIVAL_BYTES if self.displaced else _NEARLY_FULL)
        return self._rival and crowded

    @property
    def free(self) -> bool:
        return not self._rival or self._spare >= 2 * RIVAL_BYTES


@dataclass(frozen=True)
class Contest:
    claimant: Claimant | None = None  # None while Preheat has the card
    pressed_since: float | None = None
    calm_since: float | None = None
    returned_at: float = -math.inf
    relapses: int = 0  # each doubles the calm that is waited for

    def returned(self, now: float) -> "Contest":
        return Contest(returned_at=now, relapses=self.relapses)


def observe(aside: Contest, claimant: Claimant | None, card_free: bool, now: float) -> Contest:
    """`claimant` is the program that wants the card at this moment, if any."""
    if aside.claimant is None:
        if claimant is None:
            return replace(aside, pressed_since=None)
        since = now if aside.pressed_since is None else aside.pressed_since
        if claimant.kind == "pressure" and now - since < _CONFIRM_SECONDS:
            return replace(aside, pressed_since=since)
        again = claimant.kind != "command" and now - aside.returned_at < _RELAPSE_SECONDS
        return Contest(claimant, relapses=min(aside.relapses + 1, _MOST_RELAPSES) if again else 0)
    if claimant or not card_free:
        # A command that only starts a game has ended long before the card is free.
        stays = aside.claimant if aside.claimant.kind != "command" else None
        blamed = claimant or stays or Claimant("pressure", aside.claimant.name)
        return replace(aside, claimant=blamed, calm_since=None)
    since = now if aside.calm_since is None else aside.calm_since
    if now - since >= _CALM_SECONDS[aside.claimant.kind] * 2**aside.relapses:
        return aside.returned(now)
    return replace(aside, calm_since=since)
