"""Alerts for Alertmanager's API, version 2."""

import time
from typing import Any
from urllib.parse import urlsplit

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.formats.text import annotations, encoded, links, rfc3339
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.sending.post import Request
from moescope_collector.notify.settings import Alertmanager

PATH = "/api/v2/alerts"
RESEND_S = 60  # it keeps alerts in memory only, and lets them lapse
VALID_S = 600  # long enough to restart a collector


def request(receiver: Alertmanager, delivery: Delivery, external_url: str) -> Request:
    parts = urlsplit(receiver.url.read())
    url = parts._replace(path=parts.path.rstrip("/").removesuffix(PATH) + PATH).geturl()
    body = encoded([_entry(alert, external_url) for alert in delivery.message])
    return Request(url, body, {name: value.read() for name, value in receiver.headers.items()})


def _entry(alert: Alert, external_url: str) -> dict[str, Any]:
    ends_s = (alert.ends_s or 0) if alert.state == "resolved" else time.time() + VALID_S
    return {
        "labels": alert.labels,
        "annotations": annotations(alert),
        "startsAt": rfc3339(alert.starts_s),
        "endsAt": rfc3339(max(ends_s, alert.starts_s)),
        "generatorURL": links(alert).get("Dashboard", external_url),
    }
