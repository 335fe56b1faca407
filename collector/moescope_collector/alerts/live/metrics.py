"""The evaluator's Prometheus metrics, and what becomes of its failures."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from clickhouse_connect.driver.exceptions import ClickHouseError
from prometheus_client import Counter, Gauge, Histogram

from moescope_collector.errors import UserError
from moescope_collector.monitoring import REGISTRY
from moescope_collector.store.database import explain

logger = logging.getLogger("moescope")

ALERTS = Gauge("moescope_alerts", "Open alerts.", ["rule", "severity", "state"], registry=REGISTRY)
IS_EVALUATOR = Gauge("moescope_evaluator", "1 on the collector that evaluates the rules.", registry=REGISTRY)
EVALUATED_AT = Gauge(
    "moescope_last_evaluation_timestamp_seconds",
    "When the evaluator last finished a round.",
    registry=REGISTRY,
)
EVALUATION_SECONDS = Histogram("moescope_evaluation_seconds", "Time of an evaluation.", registry=REGISTRY)
FAILURES = Counter("moescope_evaluation_failures", "Evaluations that failed.", ["part"], registry=REGISTRY)


class Guard:
    """Keeps one failure from stopping the rest. It is counted each time, and logged when it starts."""

    def __init__(self) -> None:
        self._failing: set[tuple[str, str]] = set()

    @contextmanager
    def __call__(self, part: str, model: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            FAILURES.labels(part).inc()
            is_shutdown = getattr(error, "name", None) == "QUERY_WAS_CANCELLED"
            if (part, model) not in self._failing and not is_shutdown:
                is_bug = not isinstance(error, ClickHouseError | OSError | UserError)
                place = f"{part} of {model}" if model else part
                logger.error(
                    "Alerting failed at %s, and carries on: %s", place, explain(error), exc_info=is_bug
                )
            self._failing.add((part, model))
        else:
            self._failing.discard((part, model))
