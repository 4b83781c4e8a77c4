"""Offers a GPU engine for a card that this one cannot use, until it is taken or declined."""

from launcher.app import Preheat
from launcher.storage.settings import Settings
from launcher.ui.background import Background
from launcher.ui.parts.engine_installer import EngineInstaller
from launcher.ui.widgets.callout import Callout


class GpuOffer(Callout):
    def __init__(self, app: Preheat, background: Background, installer: EngineInstaller) -> None:
        super().__init__(floats=True)
        self._app = app
        self._background = background
        self._installer = installer
        self._unused: tuple[str, ...] = ()
        installer.changed.connect(self._display)
        background.relay(app.settings.changed, self._settings_changed)

    def look(self) -> None:
        def found(unused: tuple[str, ...]) -> None:
            self._unused = unused
            self._display()

        self._background.run("gpu-offer", lambda: self._app.forecasts.machine().unused_gpus, found)

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        if before.engine != after.engine:
            self._unused = ()
            self.look()

    def _decline(self) -> None:
        self._app.settings.update(offer_gpu_engine=False)
        self._background.said.emit("You can install a GPU engine later, on the Machine tab.")
        self._display()

    def _display(self) -> None:
        if self._installer.activity:
            self.display(f"Setting up the engine. {self._installer.activity}", "muted")
        elif self._unused and self._app.settings.now.offer_gpu_engine:
            self.display(
                f"Models run on the CPU for now. To use your {self._unused[0]}, Preheat downloads "
                "an engine for it, and tests it first.",
                "muted",
                [("Use my GPU", self._installer.take), ("No thanks", self._decline)],
            )
        else:
            self.display("")
