"""Alertmanager's version 4 payload, signed as Standard Webhooks says."""

import base64
import hmac
import json
import time
from typing import Any

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.formats.text import annotations, common, encoded, first_within, rfc3339
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.secret import signing_keys
from moescope_collector.notify.sending.post import Request
from moescope_collector.notify.settings import Webhook

MAX_ALERT_BYTES = 800_000  # nginx takes 1 MB unless it is told otherwise
MAX_DETAIL_BYTES = 32_000
NO_END = "0001-01-01T00:00:00Z"  # Go's zero time
REASONS = {
    "firing": "first notification",
    "added": "new alerts added",
    "eased": "some alerts resolved",
    "repeat": "repeat interval elapsed",
    "resolved": "all alerts resolved",
}


def request(receiver: Webhook, delivery: Delivery, external_url: str) -> Request:
    body = encoded(payload(delivery, external_url))
    headers = {name: value.read() for name, value in receiver.headers.items()}
    if receiver.secret:
        headers |= _signed(delivery.id, body, signing_keys(receiver.secret.read()))
    return Request(receiver.url.read(), body, headers)


def payload(delivery: Delivery, external_url: str) -> dict[str, Any]:
    alerts = [_entry(alert, external_url) for alert in delivery.message]
    # If some must go, resolves stay: they are sent once, and a firing alert is in every message.
    kept = first_within(sorted(alerts, key=lambda entry: entry["status"] == "firing"), MAX_ALERT_BYTES)
    labels = sorted(delivery.group_labels.items())
    return {
        "version": "4",
        "groupKey": "{}:{" + ", ".join(f"{name}={json.dumps(value)}" for name, value in labels) + "}",
        "truncatedAlerts": len(alerts) - len(kept),
        "status": "firing" if delivery.firing else "resolved",
        "receiver": delivery.receiver,
        "groupLabels": delivery.group_labels,
        "commonLabels": common([entry["labels"] for entry in alerts]),
        "commonAnnotations": common([entry["annotations"] for entry in alerts]),
        "externalURL": external_url,
        "notification_reason": REASONS[delivery.kind],
        "alerts": sorted(kept, key=lambda entry: entry["status"] == "resolved"),
    }


def _entry(alert: Alert, external_url: str) -> dict[str, Any]:
    details = encoded(alert.details)
    has_details = alert.details and len(details) <= MAX_DETAIL_BYTES
    return {
        "status": alert.state,
        "labels": alert.labels,
        "annotations": annotations(alert) | ({"details": details.decode()} if has_details else {}),
        "startsAt": rfc3339(alert.starts_s),
        "endsAt": rfc3339(alert.ends_s or alert.starts_s) if alert.state == "resolved" else NO_END,
        "generatorURL": alert.annotations.get("dashboard_url", external_url),
        "fingerprint": alert.fingerprint,
    }


def _signed(message_id: str, body: bytes, keys: list[bytes]) -> dict[str, str]:
    sent_s = str(int(time.time()))
    content = f"{message_id}.{sent_s}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": sent_s,
        "webhook-signature": " ".join(f"v1,{each}" for each in signatures),
    }
