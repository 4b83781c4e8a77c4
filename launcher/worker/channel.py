"""Messages on a pipe: a four-byte length, then MessagePack."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import IO, TypeVar

import msgspec

from launcher.worker.messages import Message

M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4, "little") + body


def receive(stream: IO[bytes], base: type[M]) -> Iterator[M]:
    """Yields the commands or the replies that come, until the pipe closes."""
    decoder = msgspec.msgpack.Decoder(reduce(or_, base.__subclasses__()))  # their union
    while len(prefix := stream.read(4)) == 4:
        length = int.from_bytes(prefix, "little")
        body = stream.read(length)
        if len(body) < length:
            return
        yield decoder.decode(body)
