"""What the parts of the server learn about one HTTP request, and hand on to each other."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Exchange:
    ignored: set[str] = field(default_factory=set)  # fields that a header of the reply names
    model: str = ""  # the name under which a refusal is recorded
    client: str = ""  # the name that its address gives
    submitted: bool = False  # from then on its job records the outcome
    began: float = field(default_factory=time.monotonic)


_current: ContextVar[Exchange] = ContextVar("exchange")


def begin_exchange() -> Exchange:
    """Starts the record of the request that this task serves."""
    exchange = Exchange()
    _current.set(exchange)
    return exchange


def current_exchange() -> Exchange:
    return _current.get()
