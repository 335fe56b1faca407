"""Work that yields pipelines of commands and is sent their replies.

Doing no I/O itself, it serves sync and async alike. Each yield is one round trip, all on one connection.
"""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")
Command = tuple[str | bytes | int | float, ...]
Steps = Generator[Sequence[Command], list[Any], Result]

TIME = ("TIME",)  # all expiry is by Redis's clock, since a gateway's may be wrong


class MayFail(Command):
    """A command whose reply may be an error. That of any other raises UnavailableError."""


class UnavailableError(Exception):
    """Redis did not do it. The message is fit for a user."""


def refused(error: Exception) -> UnavailableError:
    return UnavailableError(f"Redis refused: {str(error).partition(', with args')[0]}")  # secrets may follow


def milliseconds(time: list[bytes]) -> int:
    """Of a reply to TIME."""
    return int(time[0]) * 1000 + int(time[1]) // 1000


def watching(keys: Sequence[str], *reads: Command) -> Steps[list[Any]]:
    """Reads what `transaction` will rely on. Earlier steps may have left the connection watching others."""
    return (yield [("UNWATCH",), ("WATCH", *keys), *reads])[2:]


def transaction(commands: Sequence[Command]) -> Steps[list[Any] | None]:
    """Follows `watching`. None, and nothing is done, if one of those keys has changed since."""
    replies: list[Any] | None = (yield [("MULTI",), *commands, ("EXEC",)])[-1]
    for reply in replies or ():
        if isinstance(reply, Exception):
            raise refused(reply)
    return replies
