"""What the formats share."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.queueing.delivery import Delivery

LINKS = {"dashboard_url": "Dashboard", "runbook_url": "Runbook"}


def encoded(payload: Any) -> bytes:
    """NaN is not JSON, and most parsers refuse it, so it becomes null."""
    finite = json.loads(json.dumps(payload), parse_constant=lambda _: None)
    return json.dumps(finite, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def rfc3339(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def cut(text: str, max_bytes: int) -> str:
    """Services differ in what they call a character, and none counts more of them than there are bytes."""
    raw = text.encode(errors="replace")
    return text if len(raw) <= max_bytes else raw[: max_bytes - 3].decode(errors="ignore") + "..."


def first_within(items: Iterable[Any], max_bytes: int) -> list[Any]:
    """As many as fit that much JSON."""
    kept = []
    for item in items:
        if (max_bytes := max_bytes - len(encoded(item)) - 1) < 0:
            break
        kept.append(item)
    return kept


def common(mappings: list[dict[str, str]]) -> dict[str, str]:
    first, *others = mappings
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}


def summary(alert: Alert) -> str:
    return " ".join(alert.annotations.get("summary", "").split()) or alert.labels.get("alertname", "")


def subject(delivery: Delivery) -> str:
    """Such as "HotExpert on deepseek-v3"."""
    rules = dict.fromkeys(alert.labels.get("alertname", "") for alert in delivery.message)
    model = common([alert.labels for alert in delivery.message]).get("model")
    return ", ".join(rules) + (f" on {model}" if model else "")


def headline(delivery: Delivery, alert: Alert) -> str:
    rule = alert.labels.get("alertname", "")
    return f"{subject(delivery)}: {summary(alert).removeprefix(f'{rule}: ')}"


def links(alert: Alert) -> dict[str, str]:
    """Addresses by their titles."""
    found = {title: alert.annotations.get(name, "") for name, title in LINKS.items()}
    return {title: url for title, url in found.items() if url.startswith(("http://", "https://"))}


def annotations(alert: Alert) -> dict[str, str]:
    """Bounded, so that no single alert can crowd the others out of a message."""
    return {name: cut(text, 16_000) for name, text in alert.annotations.items()}
