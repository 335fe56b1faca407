"""The data folder: embedded ClickHouse's files, the tokens, and the address of the collector using it."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from moescope_collector.errors import UserError


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.clickhouse = path / "clickhouse"
        self.owner_token = path / "token"
        self.ingest_token = path / "ingest-token"
        self._url = path / "url"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Creates the folder and keeps other collectors out. The lock cannot outlive the process."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "lock").open("a")
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as the data folder: {error.strerror}.") from None
        with lock:
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise UserError(
                    f"The data folder {self.path} is already in use by the collector at "
                    f"{self.collector_url() or 'an address not yet known'}. "
                    "Use that one, stop it, or set MOESCOPE_DATA to another folder."
                )
            yield

    @contextmanager
    def announce(self, url: str) -> Iterator[None]:
        """The address counts only while its file is locked, so a killed collector leaves no false one."""
        with self._url.open("w", encoding="utf-8") as file:
            print(url, file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def collector_url(self) -> str | None:
        """The address of the collector that is using the folder now, if any."""
        if url := read_text(self._url):
            with self._url.open("rb") as file:
                if not _try_lock(file, fcntl.LOCK_SH):
                    return url
        return None


def _try_lock(file: IO[Any], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_text(file: Path) -> str | None:
    try:
        return file.read_text("utf-8-sig").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {file}: {error}") from None


def checked_token(token: str) -> str:
    """An HTTP library would refuse any other, in an error that quotes it."""
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("a token must be one line of printable ASCII")
    return token


def read_token(file: Path) -> str | None:
    try:
        return (token := read_text(file)) and checked_token(token)
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None


def ensure_token(file: Path) -> str:
    """The token in the file, made on first use and readable only by its owner."""
    if not (token := read_token(file)):
        token = secrets.token_urlsafe(32)
        file.touch(mode=0o600)
        file.write_text(token + "\n", "utf-8")
    return token
