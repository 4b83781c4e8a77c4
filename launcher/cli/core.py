"""A `Preheat` for one command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from launcher.app import Preheat
from launcher.app.log import start_logging
from launcher.cli.output import note
from launcher.common.errors import PreheatError
from launcher.forecast.memory.ledger import Holding
from launcher.server.control.client import order


@contextmanager
def core(*, needs_settings: bool = True) -> Iterator[Preheat]:
    with Preheat() as app:
        if needs_settings:
            app.settings.require_readable()
        start_logging(app.profile.log)
        for notice in app.notices.all:
            note(notice)
        app.notices.added.connect(note)
        yield app


def count_running_models(app: Preheat) -> None:
    """Counts a running Preheat's models, or their memory would pass for another program's."""
    with suppress(PreheatError):
        (holdings,) = order(app.profile, "holdings")
        app.residents.count_as_loaded(msgspec.convert(holdings, list[Holding]))
