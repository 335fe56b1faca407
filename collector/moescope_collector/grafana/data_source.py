"""The data source, as Grafana's API takes it."""

from typing import Any
from urllib.parse import unquote, urlsplit

from moescope_collector.errors import UserError
from moescope_dashboards.grafana.queries import DATA_SOURCE_UID, PLUGIN
from moescope_schema.addresses import checked_url

EXAMPLE = "clickhouse://grafana@host:9000/moescope"
# The plugin's protocol, whether it uses TLS, and ClickHouse's usual port for the two.
SCHEMES = {
    "clickhouse": ("native", False, 9000),
    "clickhouses": ("native", True, 9440),
    "http": ("http", False, 8123),
    "https": ("http", True, 8443),
}


def connection(url: str) -> dict[str, Any]:
    """The plugin's settings for the server at that address."""
    try:
        parts = urlsplit(checked_url(url, EXAMPLE, tuple(SCHEMES)))
    except ValueError:
        parts = None
    if not (parts and parts.hostname and parts.username) or "?" in url:
        raise UserError(f"--clickhouse must look like {EXAMPLE}: a read-only user, and no password or query.")
    if parts.password is not None:
        raise UserError("--clickhouse must not hold a password. Set GRAFANA_CLICKHOUSE_PASSWORD instead.")
    protocol, secure, port = SCHEMES[parts.scheme]
    return {
        "host": f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,  # the plugin adds ":port"
        "port": parts.port or port,
        "protocol": protocol,
        "secure": secure,
        "username": unquote(parts.username),
        "defaultDatabase": unquote(parts.path.strip("/")) or "moescope",
    }


def data_source(existing: dict[str, Any], settings: dict[str, Any], password: str | None) -> dict[str, Any]:
    """It keeps what else was set in Grafana, such as a certificate. Grafana keeps the secrets not sent."""
    new = {"name": DATA_SOURCE_UID, "uid": DATA_SOURCE_UID, "type": PLUGIN, "access": "proxy"}
    return (new | existing) | {
        "jsonData": (existing.get("jsonData") or {}) | settings,
        "secureJsonData": {"password": password} if password else {},
    }
