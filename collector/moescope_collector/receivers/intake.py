"""From an OTLP request to stored rows, whichever protocol brought it."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus

from clickhouse_connect.driver.exceptions import ClickHouseError
from google.protobuf.message import Message

from moescope_collector import monitoring
from moescope_collector.receivers.encodings import RefusedError
from moescope_collector.receivers.otlp import Received, Signal
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain
from moescope_collector.store.writer import NotStoredError

logger = logging.getLogger("moescope")


class Intake:
    """One request. Inside `handling()`: `take` it, wait for the future, and give the `reply`."""

    def __init__(self, store: Store, signal: Signal) -> None:
        self._store = store
        self._signal = signal
        self._received = Received(store.retention, store.series)

    @contextmanager
    def handling(self) -> Iterator[None]:
        """Counts the request. Only RefusedError comes out of a failure to store."""
        status = HTTPStatus.INTERNAL_SERVER_ERROR
        try:
            yield
            status = HTTPStatus.OK
        except RefusedError as error:
            status = error.status
            raise
        except (NotStoredError, ClickHouseError, OSError) as error:
            status = HTTPStatus.SERVICE_UNAVAILABLE  # not 500, which OTLP senders do not retry
            if isinstance(error, NotStoredError):
                raise RefusedError(status, str(error)) from None
            logger.error("Cannot store %s; their sender will retry: %s", self._signal.name, explain(error))
            raise RefusedError(status, f"ClickHouse did not store the {self._signal.name}") from None
        finally:
            monitoring.REQUESTS.labels(self._signal.name, status.value).inc()

    def take(self, request: Message) -> Future[None] | None:
        """What it accepted is on disk once the future ends."""
        received = self._received
        self._signal.read(request, received)
        if received.points:
            received.check_spread()
            points, received.points = received.points, []
            return self._store.points.submit(points)
        windows, received.windows = received.windows, []  # the writer has its own form of them
        return self._store.writer.submit(windows) if windows else None

    def reply(self) -> Message:
        received = self._received
        outcomes = {"stored": received.accepted, "rejected": received.rejected, "ignored": received.ignored}
        for outcome, records in outcomes.items():
            if records:
                monitoring.RECORDS.labels(self._signal.name, outcome).inc(records)
        return self._signal.reply(received)
