"""Prometheus metrics of the deliveries."""

from prometheus_client import Counter, Gauge, Histogram

from moescope_collector.monitoring import REGISTRY

ENDED = Counter(
    "moescope_notifications",
    "Notifications that were delivered, failed for good, or dropped as outdated.",
    ["receiver", "state"],
    registry=REGISTRY,
)
FAILED_ATTEMPTS = Counter(
    "moescope_notification_errors", "Attempts that did not succeed.", ["receiver"], registry=REGISTRY
)
ATTEMPT_SECONDS = Histogram(
    "moescope_notification_seconds", "Time that one attempt took.", ["receiver"], registry=REGISTRY
)
PENDING = Gauge(
    "moescope_notifications_pending",
    "Notifications that wait for their receiver; 0 on a collector that does not lead.",
    ["receiver"],
    registry=REGISTRY,
)
UNSAVED = Gauge(
    "moescope_notifications_unsaved", "Changes to the outbox that wait for ClickHouse.", registry=REGISTRY
)
