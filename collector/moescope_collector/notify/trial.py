"""Sends a test alert straight to the receivers, past the routes and the outbox."""

import secrets
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.queueing.delivery import Delivery, Kind
from moescope_collector.notify.receivers import send
from moescope_collector.notify.sending.courier import PACE_S
from moescope_collector.notify.sending.post import Answer
from moescope_collector.notify.settings import Receiver


class Result(NamedTuple):
    receiver: Receiver
    kind: Kind
    answer: Answer


def trial_alert(severity: str, external_url: str) -> Alert:
    """Its id keeps it apart from every real alert, and from other tests."""
    return Alert(
        {"alertname": "MoescopeTest", "severity": severity, "test_id": secrets.token_hex(4)},
        "firing",
        int(time.time()),
        annotations={
            "summary": "TEST: this is a test alert from moescope. Nothing is wrong.",
            "description": f"Someone ran `moescope test-alert` on {socket.gethostname()}. It ends by itself.",
            "dashboard_url": external_url,
        },
    )


def send_to_all(receivers: list[Receiver], alert: Alert, external_url: str) -> Iterator[Result]:
    """All at once, so that a dead receiver delays no other."""
    kind: Kind = "firing" if alert.state == "firing" else "resolved"

    def attempt(receiver: Receiver) -> Result:
        if kind == "resolved":
            time.sleep(PACE_S.get(receiver.type, 0))
        delivery = Delivery(receiver.name, alert.labels, kind, (alert,), time.time())
        return Result(receiver, kind, send(receiver, delivery, external_url))

    with ThreadPoolExecutor(len(receivers) or 1) as pool:
        yield from pool.map(attempt, receivers)


def ended(alert: Alert) -> Alert:
    return replace(alert, state="resolved", ends_s=max(alert.starts_s, int(time.time())))
