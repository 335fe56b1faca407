"""The data folder: embedded ClickHouse's files, the tokens, and the address of the collector using it."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from moescope_collector.errors import UserError


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.clickhouse = path / "clickhouse"
        self.owner_token = path / "token"
        self.ingest_token = path / "ingest-token"
        self.url = path / "url"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Creates the folder and keeps other collectors out. The lock cannot outlive the process."""
        from filelock import FileLock, Timeout  # slow to import, and the query commands do not need it

        with ExitStack() as stack:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path / "lock", timeout=0))
            except Timeout:
                raise UserError(
                    f"The data folder {self.path} is already in use by the collector at "
                    f"{read(self.url) or 'an address not yet known'}. "
                    "Use that one, stop it, or set MOESCOPE_DATA to another folder."
                ) from None
            except OSError as error:
                raise UserError(f"Cannot use {self.path} as the data folder: {error.strerror}.") from None
            stack.callback(self.url.unlink, missing_ok=True)
            yield


def read(file: Path) -> str | None:
    try:
        return file.read_text("utf-8").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {file}: {error}") from None


def ensure_token(file: Path) -> str:
    """The token in the file, made on first use and readable only by its owner."""
    if not (token := read(file)):
        token = secrets.token_urlsafe(32)
        file.touch(mode=0o600)
        file.write_text(token + "\n", "utf-8")
    return token
