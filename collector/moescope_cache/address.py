"""Where Redis is."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from moescope_cache.query import BadInputError

EXAMPLES = "redis://:password@host:6379/0, rediss://host or unix:///path/to/socket"


def private_socket(data_folder: Path) -> Path:
    """Where the Redis that a collector started for itself listens."""
    return data_folder / "redis" / "socket"


def socket_url(path: Path) -> str:
    return f"unix://{quote(os.fsencode(path))}"


def default_url() -> str:
    data_folder = Path(os.environ.get("MOESCOPE_DATA") or "~/.moescope").expanduser().absolute()
    return os.environ.get("MOESCOPE_REDIS_URL") or socket_url(private_socket(data_folder))


def connector(url: str, pool_class: Any, **options: object) -> Callable[[], Any]:
    """Makes redis-py's connections, sync or async. No error quotes the URL, as it may hold a password."""

    def new_connection() -> Any:
        settings = pool.connection_kwargs | options
        if "path" in settings:  # a socket's path must be short, so the private one may be a link
            settings["path"] = os.path.realpath(settings["path"])
        return pool.connection_class(**settings)

    try:
        parts = urlsplit(url := url.strip())
        if parts.scheme == "unix":
            is_whole = bool(parts.path)
        else:  # redis-py would take a cut password for the host, and a wrong path for database 0
            is_whole = bool(parts.hostname) and int(parts.path.strip("/") or 0) >= 0
            is_whole &= "@" not in parts.query + parts.fragment
        if is_whole:
            pool = pool_class.from_url(url, protocol=2)
            options |= {"protocol": 2, "decode_responses": False}
            new_connection()
            return new_connection
    except (ValueError, TypeError):
        pass
    raise BadInputError(f"the address of Redis must look like {EXAMPLES}, with any password percent-encoded")
