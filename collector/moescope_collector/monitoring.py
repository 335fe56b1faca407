"""The collector's own Prometheus metrics."""

import re

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter(
    "moescope_requests",
    "OTLP requests, by the HTTP status they deserve.",
    ["signal", "status"],
    registry=REGISTRY,
)
RECORDS = Counter(
    "moescope_records",
    "Windows, data points and spans that were stored, rejected, or ignored as unrelated.",
    ["signal", "outcome"],
    registry=REGISTRY,
)
QUEUED_BYTES = Gauge("moescope_queued_bytes", "Windows waiting to be written.", registry=REGISTRY)
WRITE_SECONDS = Histogram("moescope_write_seconds", "Time to store a batch of windows.", registry=REGISTRY)
ROLLUP_SECONDS = Histogram(
    "moescope_rollup_seconds", "Time to bring the rollups up to date.", registry=REGISTRY
)
STALE_SPANS = Gauge("moescope_stale_spans", "Spans of 10 s whose rollups are behind.", registry=REGISTRY)
FAILURES = Counter("moescope_failures", "Writes and rollups that failed.", ["work"], registry=REGISTRY)
STALE_BREAKDOWNS = Gauge(
    "moescope_stale_breakdowns",
    "Spans whose rollups by replica, tenant and GPU are behind.",
    registry=REGISTRY,
)
LAG_SECONDS = Histogram(
    "moescope_lag_seconds",
    "From the end of a window, by its engine's clock, until it is stored.",
    buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300),
    registry=REGISTRY,
)


def totals() -> dict[str, float]:
    """Since the process started, by their columns in `collector_reports`."""
    return {
        "stored_records": _sum(RECORDS, "_total", outcome="stored"),
        "rejected_records": _sum(RECORDS, "_total", outcome="rejected"),
        "refused_requests": _sum(REQUESTS, "_total", status="[45].."),
        "failed_writes": _sum(FAILURES, "_total", work="write"),
        "failed_rollups": _sum(FAILURES, "_total", work="rollup"),
        "lag_s": _sum(LAG_SECONDS, "_sum"),
        "lagged_windows": _sum(LAG_SECONDS, "_count"),
    }


def levels() -> dict[str, float]:
    return {"stale_spans": _sum(STALE_SPANS), "stale_breakdowns": _sum(STALE_BREAKDOWNS)}


def _sum(metric: Counter | Gauge | Histogram, suffix: str = "", **labels: str) -> float:
    return sum(
        sample.value
        for family in metric.collect()
        for sample in family.samples
        if sample.name == family.name + suffix
        and all(re.fullmatch(pattern, sample.labels[name]) for name, pattern in labels.items())
    )
