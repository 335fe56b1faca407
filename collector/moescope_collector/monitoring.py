"""The collector's own Prometheus metrics."""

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
