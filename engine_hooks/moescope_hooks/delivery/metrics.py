"""A few standard OTLP metrics, so that any backend shows something."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider, ObservableCounter
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from moescope_hooks.delivery.destination import for_metrics, positive_number
from moescope_hooks.delivery.exporter import SCOPE, new_transport
from moescope_hooks.delivery.summary import Summary
from moescope_hooks.delivery.transport import NotDeliveredError, NotServedError, RejectedError, Transport
from moescope_schema.window import Window

logger = logging.getLogger("moescope")

INTERVAL = "OTEL_METRIC_EXPORT_INTERVAL"
TEMPORALITY = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
CLOSE_WAIT_S = 1.0


class Metrics:
    """Has a thread and a provider of its own. Nothing that goes wrong here touches the windows."""

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._summary = Summary()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def start(self) -> None:
        try:
            if destination := for_metrics():
                arguments = (new_transport(destination), str(destination))
                thread = threading.Thread(
                    target=self._run, args=arguments, name="moescope-metrics", daemon=True
                )
                thread.start()
                self._thread = thread
        except (ValueError, RuntimeError) as error:
            self._warn(error)

    def add(self, windows: Sequence[Window]) -> None:
        try:
            if self._thread:
                self._summary.add(windows)
        except Exception as error:
            self._warn(error)

    def count_loss(self, picks: int) -> None:
        self._summary.count_loss(picks)

    def share_of_closing(self, timeout_s: float) -> float:
        """The seconds to keep for the final values, which say what the windows lost."""
        return min(CLOSE_WAIT_S, timeout_s / 4) if self._thread else 0

    def close(self, timeout_s: float) -> None:
        """Gives the final values one try."""
        self._closing.set()
        if self._thread:
            self._thread.join(timeout_s)

    def _run(self, transport: Transport, url: str) -> None:
        try:
            interval_s = positive_number(os.environ.get(INTERVAL, ""), INTERVAL, 60_000) / 1000
            reader = self._new_reader()
            is_last = False
            while not is_last:
                is_last = self._closing.wait(interval_s)
                if data := reader.get_metrics_data():
                    self._send(transport, url, encode_metrics(data).SerializeToString())
        except Exception as error:
            self._warn(error)
        finally:
            transport.close()

    def _new_reader(self) -> InMemoryMetricReader:
        is_delta = os.environ.get(TEMPORALITY, "").strip().lower() == "delta"
        reader = InMemoryMetricReader({ObservableCounter: AggregationTemporality.DELTA} if is_delta else None)
        meter = MeterProvider([reader], self._resource, shutdown_on_exit=False).get_meter(SCOPE)
        counter, gauge = meter.create_observable_counter, meter.create_observable_gauge
        summary = self._summary
        for create, name, read, unit, description in (
            (counter, "tokens", summary.tokens, "{token}", "Tokens routed"),
            (counter, "picks.dropped", summary.dropped, "{pick}", "Picks over an expert's capacity"),
            (counter, "picks.lost", summary.lost, "{pick}", "Picks that the sender could not deliver"),
            (gauge, "balance", summary.take_balance, "1", "Mean over maximum load, averaged over layers"),
        ):
            create(f"moescope.{name}", [partial(_observe, read)], unit, description)
        return reader

    def _send(self, transport: Transport, url: str, request: bytes) -> None:
        try:
            transport.send(request)
        except NotServedError:  # as by a moescope collector, which has the windows
            logger.debug("%s takes no metrics.", url)
        except (NotDeliveredError, RejectedError) as problem:
            self._warn(f"{url}: {problem}")

    def _warn(self, problem: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("moescope cannot send metrics (%s). Windows are sent apart from them.", problem)


def _observe(read: Callable[[], list[Observation]], _: CallbackOptions) -> list[Observation]:
    return read()
