"""Writes the windows of many requests at once: ClickHouse takes a large insert as easily as a small one."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from moescope_collector import monitoring
from moescope_collector.store import rows
from moescope_collector.store.database import Database, explain
from moescope_collector.store.pace import Pace
from moescope_collector.store.spans import Span
from moescope_schema import sql
from moescope_schema.window import Window

logger = logging.getLogger("moescope")

BATCH_BYTES = 16 * 2**20  # enough to write without waiting for more
MAX_QUEUED_BYTES = 128 * 2**20
# The least time between inserts. Each makes a part to merge, and on a cluster a round trip to Keeper too.
EMBEDDED_INTERVAL_S, SERVER_INTERVAL_S = 0.05, 0.25
STEADY_INTERVAL_S = 0.6  # while no sender is held up by it
LATE_S = 5
CROWD_BYTES, CROWD_REQUESTS = 4 * 2**20, 32  # such a batch means pressure, if it outlasts the interval
PRESSED_S = 1


class NotStoredError(Exception):
    """The request is good, and should be sent again."""


class Writer:
    def __init__(self, database: Database, on_written: Callable[[list[Span], list[Span]], None]) -> None:
        """`on_written` gets the spans of the windows with counts, and those of all the windows."""
        self.problem: str | None = None  # why the last write failed
        self._pressed_until = 0.0
        self._database = database
        self._on_written = on_written
        self._interval_s = EMBEDDED_INTERVAL_S if database.is_embedded else SERVER_INTERVAL_S
        self._changed = threading.Condition()
        self._queue: list[tuple[list[rows.Rows], Future[None]]] = []
        self._queued_bytes = 0
        self._streams: set[int] = set()  # of the queue
        self._last_streams: set[int] = set()  # and of the batch before
        self._is_urgent = self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="moescope-writer", daemon=True)
        self._thread.start()

    def submit(self, windows: Sequence[Window], version: int = 0) -> Future[None]:
        """The future ends once they are on disk. A window replaces an earlier one of a lower version."""
        stored: Future[None] = Future()
        stored.set_running_or_notify_cancel()  # a sender that gives up cannot take its rows out of a batch
        parts = [part for window in windows for part in rows.of_window(window, version)]
        is_held_up = version > 0 or any(map(self._is_held_up, windows))  # points hold a thread meanwhile
        with self._changed:
            if self._is_closing or self._queued_bytes > MAX_QUEUED_BYTES:
                raise NotStoredError(
                    "the collector is stopping" if self._is_closing else "the collector is busy"
                )
            self._queue.append((parts, stored))
            self._queued_bytes += sum(part.size for part in parts)
            monitoring.QUEUED_BYTES.set(self._queued_bytes)
            self._streams.update(window.source.stream for window in windows)
            was_urgent = self._is_urgent
            self._is_urgent = was_urgent or is_held_up or self._is_crowded()
            if len(self._queue) == 1 or self._is_urgent != was_urgent or self._is_full():
                self._changed.notify()
        return stored

    def is_pressed(self) -> bool:
        """Whether senders have lately been waiting in numbers, as after an outage."""
        return time.monotonic() < self._pressed_until

    def close(self) -> None:
        """Writes what is queued first."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()

    def _is_held_up(self, window: Window) -> bool:
        """Whether its sender has more to send, or is waiting to exit."""
        return (
            window.source.stream in self._last_streams
            or abs(time.time() - window.end_ns / 1e9) > LATE_S
            or window.status.state != "recording"
        )

    def _is_crowded(self) -> bool:
        return self._queued_bytes >= CROWD_BYTES or len(self._queue) >= CROWD_REQUESTS

    def _is_full(self) -> bool:
        return self._queued_bytes >= BATCH_BYTES or self._is_closing

    def _run(self) -> None:
        due, steady = 0.0, Pace()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._is_closing)
                self._changed.wait_for(
                    lambda: self._is_urgent or self._is_full(), steady.due - time.monotonic()
                )
                self._changed.wait_for(self._is_full, due - time.monotonic())
                if not self._is_urgent:
                    steady.rest(STEADY_INTERVAL_S)
                is_crowded, self._is_urgent = self._is_crowded(), False
                batch, self._queue, self._queued_bytes = self._queue, [], 0
                self._last_streams, self._streams = self._streams, set()
                monitoring.QUEUED_BYTES.set(0)
            if not batch:
                return
            due = time.monotonic() + self._interval_s
            is_stored = self._write([part for parts, _ in batch for part in parts])
            if is_crowded and time.monotonic() > due:
                self._pressed_until = time.monotonic() + PRESSED_S
            for _, stored in batch:
                if is_stored:
                    stored.set_result(None)
                else:
                    stored.set_exception(NotStoredError("ClickHouse did not store the windows"))
            del batch

    def _write(self, parts: list[rows.Rows]) -> bool:
        reports = [part.values for part in parts if part.table == sql.REPORTS_TABLE]
        try:
            with monitoring.WRITE_SECONDS.time():
                for name, table in rows.to_tables(parts):
                    self._database.insert(name, table)
        except Exception as error:  # whatever it is, the senders must get their answer
            monitoring.FAILURES.labels("write").inc()
            if self.problem is None:
                logger.error("Cannot store windows; their senders will retry: %s", explain(error))
            self.problem = explain(error)
        else:
            self.problem = None
            for report in reports:
                if report["state"] == "recording":  # imported files are closed, and as old as they like
                    monitoring.LAG_SECONDS.observe(max(0, time.time() - report["timestamp"] / 1000))
        # Even a write that failed may have reached the disk.
        self._on_written(rows.spans(parts), [(each["model"], each["timestamp"] // 1000) for each in reports])
        return self.problem is None
