"""Where a service is found, and why it was not."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 4318
DEFAULT_GRPC_PORT = 4317
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
LOGS_PATH = "/v1/logs"
HTTP_SCHEMES = ("http", "https")
GRPC_SCHEMES = ("grpc", "grpcs")


def checked_url(url: str, example: str = DEFAULT_URL, schemes: tuple[str, ...] = HTTP_SCHEMES) -> str:
    """The URL without its query or trailing slash. The error never quotes it, as it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        has_cut_password = "@" in parts.path + parts.query + parts.fragment
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and not has_cut_password:
            return parts._replace(query="", fragment="").geturl().rstrip("/")
    raise ValueError(f"the address must look like {example}, with any password percent-encoded")


def checked_collector_url(url: str) -> str:
    """As `checked_url`, for an address that may name the collector's gRPC port."""
    return checked_url(url, schemes=HTTP_SCHEMES + GRPC_SCHEMES)


def api_url(url: str) -> str:
    """Where the collector at that address answers HTTP. A gRPC address tells that only by default ports."""
    parts = urlsplit(url)
    if parts.scheme not in GRPC_SCHEMES:
        return url
    if parts.port not in (None, DEFAULT_GRPC_PORT):
        raise ValueError(f"{redacted(url)} is a gRPC address, and this needs the collector's HTTP address")
    host = parts.netloc.removesuffix(f":{DEFAULT_GRPC_PORT}")
    return f"{parts.scheme.replace('grpc', 'http')}://{host}:{DEFAULT_PORT}"


def redacted(url: str) -> str:
    """The URL without a user name or password, fit for a log."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def root_cause(error: BaseException) -> str:
    """Such as "Connection refused", from under the layers that an HTTP client wraps it in."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return getattr(error, "strerror", None) or str(error)
