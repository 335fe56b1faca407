"""Where windows and metrics go, and how: the `MOESCOPE_*` and standard `OTEL_*` variables."""

import base64
import logging
import math
import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from opentelemetry.util.re import parse_env_headers

from moescope_schema.addresses import (
    DEFAULT_GRPC_PORT,
    DEFAULT_HOST,
    DEFAULT_PORT,
    GRPC_SCHEMES,
    LOGS_PATH,
    checked_collector_url,
    redacted,
)

logger = logging.getLogger("moescope")

Signal = Literal["logs", "metrics"]
DEFAULT_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class Destination:
    signal: Signal
    url: str  # without credentials; its scheme is http, https, grpc or grpcs
    headers: dict[str, str] = field(repr=False)
    compression: str  # "gzip", "deflate" or ""
    timeout_s: float
    ca_file: str
    client_identity: tuple[str, str] | None  # the files of a certificate and its key

    def __str__(self) -> str:
        """Fit for a log: some vendors take their key in the query."""
        return self.url.partition("?")[0]


def for_windows(endpoint: str | None) -> Destination | None:
    """None if switched off. Raises ValueError for a bad setting.

    An application may set the standard variables for its own vendor, so its protocol and its
    OTEL_SDK_DISABLED do not apply to an address that was given to moescope alone.
    """
    if own := endpoint or os.environ.get("MOESCOPE_URL"):
        url = _own_url(own)
    elif _sdk_is_disabled():
        return None
    else:
        url = _standard_url("logs") or _default_url()
    return _destination("logs", url, token=os.environ.get("MOESCOPE_TOKEN", "").strip())


def for_metrics() -> Destination | None:
    """None unless a standard endpoint is set. It may be a third party's, so it never gets our token."""
    exporters = os.environ.get("OTEL_METRICS_EXPORTER", "").lower() or "otlp"
    if _sdk_is_disabled() or "otlp" not in exporters or not (url := _standard_url("metrics")):
        return None
    return _destination("metrics", url, token="")


def positive_number(text: str, name: str, default: float) -> float:
    """As the OpenTelemetry specification asks, a value that makes no sense is reported and ignored."""
    try:
        if 0 < (number := float(text or default)) < math.inf:
            return number
    except ValueError:
        pass
    logger.warning("moescope ignores %s=%s, which is not a positive number.", name, text)
    return default


def _own_url(address: str) -> str:
    url = checked_collector_url(address).removesuffix(LOGS_PATH)
    parts = urlsplit(url)
    asks_for_grpc = parts.port == DEFAULT_GRPC_PORT and _option("logs", "PROTOCOL").lower() == "grpc"
    return _grpc_url(url) if parts.scheme in GRPC_SCHEMES or asks_for_grpc else url + LOGS_PATH


def _standard_url(signal: Signal) -> str | None:
    if not (address := _option(signal, "ENDPOINT")):
        return None
    wants_grpc = _wants_grpc(signal)
    if wants_grpc and "://" not in address:
        address = f"{'grpc' if _option(signal, 'INSECURE').lower() == 'true' else 'grpcs'}://{address}"
    url = checked_collector_url(address)
    parts = urlsplit(url)
    # The protocol may be meant for the application's other signals.
    is_plainly_http = parts.port == DEFAULT_PORT or (
        url.endswith(LOGS_PATH) and parts.port != DEFAULT_GRPC_PORT
    )
    if parts.scheme in GRPC_SCHEMES or (wants_grpc and not is_plainly_http):
        return _grpc_url(url)
    if _variable(f"{signal.upper()}_ENDPOINT"):  # used as it is, with no path added
        return address
    return f"{url.removesuffix(LOGS_PATH)}/v1/{signal}"


def _default_url() -> str:
    if _wants_grpc("logs") and find_spec("grpc"):
        return f"grpc://{DEFAULT_HOST}:{DEFAULT_GRPC_PORT}"
    return f"http://{DEFAULT_HOST}:{DEFAULT_PORT}{LOGS_PATH}"


def _grpc_url(url: str) -> str:
    parts = urlsplit(url)
    default_port = {"http": 80, "https": 443}.get(parts.scheme, DEFAULT_GRPC_PORT)
    netloc = parts.netloc if parts.port else f"{parts.netloc}:{default_port}"
    return f"{parts.scheme.replace('http', 'grpc')}://{netloc}"


def _wants_grpc(signal: Signal) -> bool:
    protocol = _option(signal, "PROTOCOL").lower()
    if protocol not in ("", "grpc", "http/protobuf", "http/json"):  # an OTLP/HTTP server takes both forms
        raise ValueError(f"the OTLP protocol for {signal} must be http/protobuf or grpc, not {protocol!r}")
    return protocol == "grpc"


def _destination(signal: Signal, url: str, token: str) -> Destination:
    compression = _option(signal, "COMPRESSION").lower()
    certificate = _option(signal, "CLIENT_CERTIFICATE")
    return Destination(
        signal,
        redacted(url),
        _headers(signal, url, token),
        compression if compression in ("gzip", "deflate") else "",
        _timeout_s(signal),
        ca_file=_option(signal, "CERTIFICATE"),
        client_identity=(certificate, _option(signal, "CLIENT_KEY") or certificate) if certificate else None,
    )


def _timeout_s(signal: Signal) -> float:
    """Python's exporters read seconds, and the specification says milliseconds. The size tells which."""
    timeout = positive_number(_option(signal, "TIMEOUT"), "the OTLP timeout", DEFAULT_TIMEOUT_S)
    return timeout if timeout < 1000 else timeout / 1000


def _headers(signal: Signal, url: str, token: str) -> dict[str, str]:
    headers = _parsed_headers(_option(signal, "HEADERS"))
    parts = urlsplit(url)
    if parts.password is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password}")
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    elif token:
        headers["authorization"] = f"Bearer {token}"
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):  # the clients' own errors would quote the secret
            raise ValueError(f"the {name} header must be printable ASCII; check the token and OTLP headers")
    return headers


def _parsed_headers(text: str) -> dict[str, str]:
    """The parser logs any entry that it skips, such as "Authorization: Bearer ...", secret and all."""

    def warn_instead(_: logging.LogRecord) -> bool:
        logger.warning("moescope ignores an OTLP header that is not name=value, with the value URL-encoded.")
        return False

    parser_log = logging.getLogger(parse_env_headers.__module__)
    parser_log.addFilter(warn_instead)
    try:
        return dict(parse_env_headers(text, liberal=True))
    finally:
        parser_log.removeFilter(warn_instead)


def _sdk_is_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _option(signal: Signal, name: str) -> str:
    return _variable(f"{signal.upper()}_{name}") or _variable(name)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()
