"""How the cache's logic talks to Redis: it awaits a `Redis`, whether the client is async or blocks."""

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

Command = tuple[str | bytes | int | float, ...]

TIME = ("TIME",)  # all expiry is by Redis's clock, since a gateway's may be wrong


class Redis(Protocol):
    """One connection. Each call is one round trip, and gives a reply for each command."""

    def __call__(self, *commands: Command) -> Awaitable[list[Any]]: ...


class MayFail(Command):
    """A command whose reply may be an error. That of any other raises UnavailableError."""


class UnavailableError(Exception):
    """Redis did not do it. The message is fit for a user."""


def refused(error: Exception) -> UnavailableError:
    return UnavailableError(f"Redis refused: {str(error).partition(', with args')[0]}")  # secrets may follow


def milliseconds(time: list[bytes]) -> int:
    """Of a reply to TIME."""
    return int(time[0]) * 1000 + int(time[1]) // 1000


async def watching(redis: Redis, keys: Sequence[str], *reads: Command) -> list[Any]:
    """Reads what `transaction` will rely on. Earlier work may have left the connection watching others."""
    return (await redis(("UNWATCH",), ("WATCH", *keys), *reads))[2:]


async def transaction(redis: Redis, commands: Sequence[Command]) -> list[Any] | None:
    """Follows `watching`. None, and nothing is done, if one of those keys has changed since."""
    replies: list[Any] | None = (await redis(("MULTI",), *commands, ("EXEC",)))[-1]
    for reply in replies or ():
        if isinstance(reply, Exception):
            raise refused(reply)
    return replies
