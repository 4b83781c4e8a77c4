"""Tells the scheduler when the computer is unplugged, if the user wants models to leave then."""

from dataclasses import dataclass

from launcher.app.watches.loop import LEISURELY_SECONDS
from launcher.hardware.probe import Hardware
from launcher.residency.policy.events import SetBattery
from launcher.residency.process.supervisor import Supervisor
from launcher.storage.settings import SettingsFile


@dataclass
class PowerWatch:
    _supervisor: Supervisor
    _settings: SettingsFile
    _hardware: Hardware

    @property
    def interval(self) -> float | None:
        return LEISURELY_SECONDS if self._settings.now.release_on_battery else None

    def look(self) -> None:
        on_battery = self._settings.now.release_on_battery and self._hardware.on_battery()
        self._supervisor.post(SetBattery(on_battery))
