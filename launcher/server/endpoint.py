"""Runs the endpoint on a thread of its own."""

import errno
import socket
import sys
import threading

import uvicorn

from launcher.app import Preheat
from launcher.common.errors import PreheatError, os_reason
from launcher.server.connections import HttpConnection
from launcher.server.guard import is_loopback
from launcher.server.routes import application

# Where this machine reaches a listener that is open on every address.
_OWN_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


def _listen(host: str, port: int) -> socket.socket:
    # Naming the protocol makes asyncio turn Nagle's delay off, which would hold first tokens back.
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    try:
        if sys.platform == "win32":  # there SO_REUSEADDR would share a port that is in use
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(512)
    except (OSError, TypeError) as error:
        listener.close()
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise PreheatError(
                f"Port {port} is in use. Close the other program (perhaps another Preheat), "
                "or choose another port.",
                "port-in-use",
            ) from error
        reason = os_reason(error) if isinstance(error, OSError) else "that is not an address"
        raise PreheatError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another address or port."
        ) from error
    return listener


class Endpoint:
    """Listens from the moment that it is made, where the settings say."""

    def __init__(self, app: Preheat) -> None:
        settings = app.settings.now
        if not is_loopback(settings.host) and not settings.api_key:
            raise PreheatError(
                f"Listening on {settings.host} opens your models to the network, so it needs an "
                "API key. Set one in Settings, or in PREHEAT_API_KEY.",
                "needs-key",
            )
        listener = _listen(settings.host, settings.port)
        host = _OWN_ADDRESSES.get(settings.host, settings.host)
        if ":" in host:
            host = f"[{host}]"
        self.url = f"http://{host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            application(app),
            loop="asyncio",
            http=HttpConnection,
            backlog=256,  # also the most that are accepted before an idle one can be closed
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,  # outlasts clients, whose reuse could meet its close
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="endpoint", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Requests that are still running a second later end with an error."""
        self._server.should_exit = True
        self._thread.join(5)
