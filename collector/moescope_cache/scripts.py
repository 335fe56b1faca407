"""Runs the files in `lua/`. Each is one round trip, and atomic."""

import hashlib
from collections.abc import Generator
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

from redis.exceptions import NoScriptError

Result = TypeVar("Result")
Command = tuple[str | bytes | int | float, ...]
# Work that yields commands and is sent their replies. Doing no I/O itself, it serves sync and async alike.
Steps = Generator[Command, Any, Result]

WHOLE_OR_NOTHING = "#!lua\n"  # Redis reads it only on the first line


def script(name: str, *arguments: str | bytes | int | float) -> Steps[Any]:
    sha, source = _load(name)
    try:
        return (yield (b"EVALSHA", sha, b"0", *arguments))
    except NoScriptError:
        return (yield (b"EVAL", source, b"0", *arguments))


@cache
def _load(name: str) -> tuple[bytes, bytes]:
    common, own = (
        files(__package__).joinpath(f"lua/{each}.lua").read_text("utf-8") for each in ("common", name)
    )
    first_line = WHOLE_OR_NOTHING if own.startswith(WHOLE_OR_NOTHING) else ""
    source = (first_line + common + own.removeprefix(first_line)).encode()
    return hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), source
