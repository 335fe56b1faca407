"""Where a collector is found."""

from ipaddress import ip_address
from urllib.parse import urlsplit

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 4318
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
LOGS_PATH = "/v1/logs"


def checked_url(url: str) -> str:
    """The URL without a trailing slash. Raises ValueError unless it is an HTTP one."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"the collector's address must look like {DEFAULT_URL}, not {redacted(url)!r}")
    return parts.geturl().rstrip("/")


def redacted(url: str) -> str:
    """The URL without a user name, password or query, fit for a log."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
