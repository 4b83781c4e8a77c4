"""Everything by which other programs reach a running Preheat."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.storage.settings import Settings

if TYPE_CHECKING:
    from launcher.server.control.listener import ControlListener
    from launcher.server.endpoint import Endpoint


def listens_alike(before: Settings, after: Settings) -> bool:
    def listening(settings: Settings) -> object:
        return settings.serve, settings.host, settings.port, bool(settings.api_key)

    return listening(before) == listening(after)


class Server:
    """Its methods block, and import what they need when first called, which is slow."""

    def __init__(self, app: Preheat) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._endpoint: Endpoint | None = None
        self._control: ControlListener | None = None
        self._closed = False

    @property
    def url(self) -> str | None:
        endpoint = self._endpoint
        return endpoint.url if endpoint else None

    def take_orders(self, show: Callable[[str], None] | None = None) -> None:
        """Listens for the terminal's commands, and for a second start of the window."""
        from launcher.server.control.listener import ControlListener
        from launcher.server.control.orders import Orders

        app = self._app
        orders = Orders(app, show)
        with self._lock:
            try:
                if not self._closed:
                    self._control = ControlListener(app.profile, orders.carry_out)
            except PreheatError as error:
                app.notices.add(f"The command line cannot reach this Preheat. {error.message}")

    def follow_settings(self) -> None:
        """Opens, moves or closes the endpoint. Raises if it cannot listen."""
        with self._lock:
            self._close_endpoint()
            self._app.settings.require_readable()
            if self._app.settings.now.serve and not self._closed:
                from launcher.server.endpoint import Endpoint

                self._endpoint = Endpoint(self._app)

    def stop_orders(self) -> None:
        with self._lock:
            self._closed = True
            control, self._control = self._control, None
            if control:
                control.close()

    def close(self) -> None:
        self.stop_orders()
        with self._lock:
            self._close_endpoint()

    def _close_endpoint(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint.close()
