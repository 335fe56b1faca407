"""Stores the collector's counts of its own work, so that dashboards can show them with no Prometheus."""

import secrets
import socket
import threading
import time
from contextlib import suppress

import pyarrow as pa
from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector import monitoring
from moescope_collector.store.database import Database

EVERY_S = 10


class CollectorReports:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = f"{socket.gethostname()}-{secrets.token_hex(2)}"
        self._reported = monitoring.totals()
        self._unconfirmed_ms: int | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="moescope-reports", daemon=True)
        self._thread.start()

    def report(self) -> None:
        """A failed write may have reached the disk, so the next has the same key, and its counts as well."""
        with self._lock, suppress(ClickHouseError, OSError):
            totals = monitoring.totals()
            self._unconfirmed_ms = self._unconfirmed_ms or time.time_ns() // 10**6
            row = {name: total - self._reported[name] for name, total in totals.items()} | monitoring.levels()
            columns = {name: [value] for name, value in row.items()}
            timestamp = pa.array([self._unconfirmed_ms], pa.timestamp("ms", "UTC"))
            key = {"collector": [self._name], "timestamp": timestamp}
            self._database.insert("collector_reports", pa.table(key | columns))
            self._reported, self._unconfirmed_ms = totals, None

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        if monitoring.totals() != self._reported:
            self.report()

    def _run(self) -> None:
        while not self._closing.wait(EVERY_S):
            self.report()
