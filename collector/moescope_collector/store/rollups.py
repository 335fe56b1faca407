"""Keeps the rollups equal to the raw data.

Adding each window as it came would count a resent one twice. So every span that a window touches is computed
again from the raw rows, which hold each window once. That is right however often it is done.
"""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector import monitoring
from moescope_collector.store.batches import MOST_STARTS, batches
from moescope_collector.store.database import Database, explain
from moescope_collector.store.migrations import Retention
from moescope_collector.store.spans import Span, aligned, statements
from moescope_schema.sql import ROLLUP_SPANS_S

logger = logging.getLogger("moescope")

SHORTEST_S = ROLLUP_SPANS_S[0]
REST_S = 0.3
CHECK_EVERY_S = 30
SLOWEST_INSERT_S = 300  # rows may show this long after the time they are stamped with
STARTS_PER_STATEMENT = 30  # bounds a statement's memory, unless they hold little


class Rollups:
    def __init__(self, database: Database, retention: Retention) -> None:
        self._database = database
        self._retention = retention
        self._stale: set[Span] = set()
        self._stale_lock = threading.Lock()
        self._refresh_lock, self._check_lock = threading.Lock(), threading.Lock()
        self._check_due = 0.0
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="moescope-rollups", daemon=True)
        self._thread.start()

    def touch(self, spans: Iterable[Span]) -> None:
        with self._stale_lock:
            self._stale |= aligned(spans, SHORTEST_S)
            monitoring.STALE_SPANS.set(len(self._stale))
        self._wake.set()

    def catch_up(self) -> None:
        """Returns once the rollups hold all that this collector has acknowledged, before a restart too."""
        if not self._check_due:
            self._check()
        self._refresh()

    def close(self) -> None:
        """What is still stale is found by the next check, of this collector or another."""
        self._closing.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        is_failing = False
        while not self._closing.is_set():
            self._wake.clear()
            rest_s = REST_S
            try:
                self._check()
                started = time.monotonic()
                self._refresh()
                # Resting in proportion leaves most of ClickHouse to the writes, however large the fleet.
                rest_s = max(REST_S, 3 * (time.monotonic() - started))
                is_failing = False
            except (ClickHouseError, OSError) as error:
                monitoring.FAILURES.labels("rollup").inc()
                if not is_failing and not self._closing.is_set():
                    logger.error("Cannot update the rollups; they will catch up: %s", explain(error))
                is_failing = True
            if not self._closing.wait(rest_s):
                self._wake.wait(self._check_due - time.monotonic())

    def _refresh(self) -> None:
        with self._refresh_lock:
            with self._stale_lock:
                spans, self._stale = self._stale, set()
            if not spans:
                return
            try:
                with monitoring.ROLLUP_SECONDS.time():
                    for chunk in self._chunks(spans, SHORTEST_S):
                        self._database.run("roll_up_windows", **chunk)
                    for shorter, longer in pairwise(ROLLUP_SPANS_S):
                        for chunk in self._chunks(spans, longer):
                            self._database.run("roll_up_spans", from_span_s=shorter, span_s=longer, **chunk)
            except BaseException:
                self.touch(spans)
                raise
            monitoring.STALE_SPANS.set(len(self._stale))

    def _check(self) -> None:
        """When it is due, finds what a killed collector, or a replica that lagged, left undone."""
        with self._check_lock:
            if time.monotonic() < self._check_due:
                return
            database = self._database
            now_s, since = database.now_ns() // 10**9, database.state().get("rollups_checked", 0)
            rows = database.rows("spans_written_since", since=since, oldest=self._retention.oldest_s())
            if written := {(row["model"], row["start"]) for row in rows}:
                self.touch(self._find("stale_spans", written, SHORTEST_S))
                for shorter, longer in pairwise(ROLLUP_SPANS_S):
                    stale = self._find("stale_parents", written, longer, from_span_s=shorter)
                    one_inside = {
                        (model, second - second % longer): (model, second) for model, second in written
                    }
                    self.touch(one_inside[span] for span in stale & one_inside.keys())
                self._refresh()
                if not self._closing.is_set():  # which cuts the work short
                    database.run("set_state", name="rollups_checked", value=now_s - SLOWEST_INSERT_S)
            self._check_due = time.monotonic() + CHECK_EVERY_S

    def _find(self, query: str, spans: set[Span], span_s: int, **parameters: int) -> set[Span]:
        return {
            (row["model"], row["start_s"])
            for chunk in self._chunks(spans, span_s)
            for row in self._database.rows(query, span_s=span_s, **chunk, **parameters)
        }

    def _chunks(self, spans: set[Span], span_s: int) -> Iterator[dict[str, Any]]:
        for batch in batches(self._database, aligned(spans, span_s), span_s, STARTS_PER_STATEMENT):
            for chunk in statements(batch, MOST_STARTS):
                if self._closing.is_set():
                    return
                yield chunk
