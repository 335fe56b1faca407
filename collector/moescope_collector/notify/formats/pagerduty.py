"""An event for PagerDuty's Events API v2. A group is one incident."""

from typing import Any

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.formats import text
from moescope_collector.notify.queueing.delivery import Delivery, group_key
from moescope_collector.notify.queueing.grouping import SEVERITIES, rank
from moescope_collector.notify.sending.post import Request
from moescope_collector.notify.settings import PagerDuty

MAX_SUMMARY, MAX_FIELD = 1024, 255
MAX_ALERT_BYTES = 400_000  # an event takes 512 KB


def request(receiver: PagerDuty, delivery: Delivery, external_url: str) -> Request | None:
    """None while only muted alerts are left: the incident stays as it is until they end."""
    if delivery.open and not delivery.firing:
        return None
    key = receiver.routing_key.read()
    incident = group_key({"receiver": delivery.receiver, "group": delivery.group_key})
    event = {"routing_key": key, "dedup_key": f"moescope-{incident}"}
    action = _trigger(delivery, external_url) if delivery.firing else {"event_action": "resolve"}
    return Request(receiver.url.read(), text.encoded(event | action), success=(202,), secrets=(key,))


def _trigger(delivery: Delivery, external_url: str) -> dict[str, Any]:
    alerts = delivery.firing
    worst = max(alerts, key=rank)
    labels = text.common([alert.labels for alert in alerts])
    more = f" (and {len(alerts) - 1} more)" if len(alerts) > 1 else ""
    fields = {"source": "model", "class": "alertname", "component": "phase"}
    return {
        "event_action": "trigger",
        "client": "moescope",
        "client_url": external_url,
        "links": [{"href": url, "text": title} for title, url in text.links(worst).items()],
        "payload": {
            "summary": text.cut(text.headline(delivery, worst), MAX_SUMMARY - len(more)) + more,
            "severity": SEVERITIES[rank(worst)],
            "timestamp": text.rfc3339(min(alert.starts_s for alert in alerts)),
            "source": "moescope",
            **{
                field: text.cut(labels[name], MAX_FIELD) for field, name in fields.items() if labels.get(name)
            },
            "custom_details": {
                "firing": len(alerts),
                "alerts": text.first_within(map(_entry, alerts), MAX_ALERT_BYTES),
            },
        },
    }


def _entry(alert: Alert) -> dict[str, Any]:
    return {**text.annotations(alert), "labels": alert.labels, "since": text.rfc3339(alert.starts_s)}
