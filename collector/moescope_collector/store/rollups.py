"""Keeps the rollups equal to the raw data.

Adding each window as it came would count a resent one twice. So every span that a window touches is computed
again from the raw rows, which hold each window once. That is right however often it is done, and
costs about the same for one new window as for many, so it is done seldom unless someone is reading.
"""

import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector import monitoring
from moescope_collector.store.batches import batches
from moescope_collector.store.database import Database, explain
from moescope_collector.store.migrations import Retention
from moescope_collector.store.pace import Pace
from moescope_collector.store.spans import Span, aligned, statements
from moescope_schema.sql import ROLLUP_SPANS_S

logger = logging.getLogger("moescope")

SHORTEST_S = ROLLUP_SPANS_S[0]
RETRY_S = 0.3
# Rests, as multiples of the work before them. The shorter leaves most of ClickHouse to the writes.
WATCHED_REST, UNWATCHED_REST, LONGEST_UNWATCHED_REST_S = 3, 60, 5
WATCHED_FOR_S = 10
CHECK_EVERY_S = 30
SLOWEST_INSERT_S = 300  # rows may show this long after the time they are stamped with
STARTS_PER_STATEMENT = 30  # bounds a statement's memory, unless they hold little


class Rollups:
    def __init__(self, database: Database, retention: Retention) -> None:
        self._database = database
        self._retention = retention
        self._stale: set[Span] = set()
        self._touches = self._touches_done = self._touches_unwatched = 0
        self._changed = threading.Condition()
        self._refresh_lock, self._check_lock = threading.Lock(), threading.Lock()
        self._check_due = self._rested_at = 0.0
        self._unwatched = Pace()
        self._watched_until = 0.0 if database.is_embedded else math.inf  # a server has readers of its own
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="moescope-rollups", daemon=True)
        self._thread.start()

    def touch(self, spans: Iterable[Span]) -> None:
        with self._changed:
            self._stale |= aligned(spans, SHORTEST_S)
            self._touches += 1
            monitoring.STALE_SPANS.set(len(self._stale))
        self._wake.set()

    def catch_up(self) -> None:
        """Returns once the rollups hold all that this collector has acknowledged, before a restart too."""
        if not self._check_due:
            self._check()
        self._refresh()

    def watch(self, wait_s: float = 0) -> None:
        """For a while, they follow each write. If they did not, this waits up to `wait_s` for them."""
        with self._changed:
            now = time.monotonic()
            was_watched = now < self._watched_until
            self._watched_until = max(self._watched_until, now + WATCHED_FOR_S)
            if not was_watched:
                self._touches_unwatched = self._touches
                self._wake.set()
            self._changed.wait_for(lambda: self._touches_done >= self._touches_unwatched, wait_s)

    def close(self) -> None:
        """What is still stale is found by the next check, of this collector or another."""
        self._closing.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        is_failing = False
        while not self._closing.is_set():
            self._wake.clear()
            try:
                self._check()
                if time.monotonic() >= self._refresh_due():
                    self._refresh()
            except (ClickHouseError, OSError) as error:
                monitoring.FAILURES.labels("rollup").inc()
                if not is_failing and not self._closing.is_set():
                    logger.error("Cannot update the rollups; they will catch up: %s", explain(error))
                is_failing = True
                self._closing.wait(RETRY_S)
            else:
                is_failing = False
                if not self._closing.is_set():
                    self._wake.wait(min(self._check_due, self._refresh_due()) - time.monotonic())

    def _refresh_due(self) -> float:
        if self._touches_done == self._touches:
            return math.inf
        is_watched = time.monotonic() < self._watched_until
        return self._rested_at if is_watched else max(self._rested_at, self._unwatched.due)

    def _refresh(self) -> None:
        wanted = self._touches
        with self._refresh_lock:
            if self._touches_done >= wanted:  # by whoever held the lock
                return
            with self._changed:
                spans, self._stale, touches = self._stale, set(), self._touches
            try:
                if spans:
                    self._roll_up(spans)
            except BaseException:
                self.touch(spans)
                raise
            with self._changed:
                self._touches_done = touches
                monitoring.STALE_SPANS.set(len(self._stale))
                self._changed.notify_all()

    def _roll_up(self, spans: set[Span]) -> None:
        started = time.monotonic()
        for chunk in self._chunks(spans, SHORTEST_S):
            self._database.run("rollups/from_windows", **chunk)
        for shorter, longer in pairwise(ROLLUP_SPANS_S):
            for chunk in self._chunks(spans, longer):
                self._database.run("rollups/from_spans", from_span_s=shorter, span_s=longer, **chunk)
        work_s = time.monotonic() - started
        monitoring.ROLLUP_SECONDS.observe(work_s)
        self._rested_at = time.monotonic() + WATCHED_REST * work_s
        self._unwatched.rest(min(UNWATCHED_REST * work_s, LONGEST_UNWATCHED_REST_S))

    def _check(self) -> None:
        """When it is due, finds what a killed collector, or a replica that lagged, left undone."""
        with self._check_lock:
            if time.monotonic() < self._check_due:
                return
            database = self._database
            now_s, since = database.now_ns() // 10**9, database.state().get("rollups_checked", 0)
            rows = database.rows("rollups/written_since", since=since, oldest=self._retention.oldest_s())
            if written := {(row["model"], row["start"]) for row in rows}:
                self.touch(self._find("rollups/stale_spans", written, SHORTEST_S))
                for shorter, longer in pairwise(ROLLUP_SPANS_S):
                    stale = self._find("rollups/stale_parents", written, longer, from_span_s=shorter)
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
            for chunk in statements(batch):
                if self._closing.is_set():
                    return
                yield chunk
