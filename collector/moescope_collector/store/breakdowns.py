"""Keeps the rollups by replica, tenant, rank and GPU equal to the raw data.

Like the model's own rollups, they are computed again and never added to. They are larger, so each level has a
share of the time, and falls behind rather than slow the writes. A span's mark holds the checksum of what it
was computed from, and is written last. Comparing marks finds what a crash left undone, and what an upgrade
has never done.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector import monitoring
from moescope_collector.store.batches import batches
from moescope_collector.store.database import Database, explain
from moescope_collector.store.migrations import Retention
from moescope_collector.store.pace import Pace
from moescope_collector.store.rollups import CHECK_EVERY_S, SLOWEST_INSERT_S
from moescope_collector.store.spans import Span, runs, statements

logger = logging.getLogger("moescope")

POLL_S = 0.3
SETTLE_S = 2  # after a span's end, until its last windows are stored
QUIET_S = 12  # longer than the usual window, so the senders have stopped
LONGEST_YIELD_S = 30  # to the writes, between rounds of work
FROM_WINDOWS = ("traffic_from_windows", "ranks_from_windows")
FROM_SPANS = ("traffic_from_spans", "ranks_from_spans", "gpus_from_spans")


@dataclass
class Level:
    span_s: int
    from_span_s: int  # 0 for the windows themselves
    queries: tuple[str, ...]
    starts_each: int  # bounds a statement's memory, unless they hold little
    rest_ratio: int  # it rests this many times as long as it worked,
    round_s: int  # but only until the next multiple of this, when spans are whole and need doing just once
    pace: Pace = field(default_factory=Pace)
    due: float = 0.0
    # Spans to compare, each with the time of arrival from which a check would find it again.
    stale: dict[Span, int] = field(default_factory=dict)

    def rest_after(self, work_s: float, is_behind: bool) -> None:
        self.pace.rest(self.rest_ratio * work_s)
        now = time.monotonic()
        next_round = now + (SETTLE_S - time.time()) % self.round_s
        self.due = max(now + work_s, now if is_behind else min(self.pace.due, next_round))


class Breakdowns:
    def __init__(self, database: Database, retention: Retention, should_yield: Callable[[], bool]) -> None:
        self._should_yield = should_yield
        self._database = database
        self._retention = retention
        self._levels = [
            Level(10, 0, FROM_WINDOWS, starts_each=36, rest_ratio=100, round_s=10),
            Level(60, 10, (*FROM_SPANS, "experts_from_windows"), 6, rest_ratio=150, round_s=60),
            Level(3600, 60, (*FROM_SPANS, "experts_from_spans"), 1, rest_ratio=300, round_s=300),
        ]
        self._stale_lock, self._work_lock = threading.Lock(), threading.Lock()
        self._checked_s = 0  # what arrived before this is done, or among the stale spans
        self._check_due = 0.0
        self._written_at = self._finished_for = 0.0  # the last write, and the last that a silence followed
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="moescope-breakdowns", daemon=True)
        self._thread.start()

    def touch(self, spans: Iterable[Span]) -> None:
        self._written_at = time.monotonic()
        self._add(self._levels[0], dict.fromkeys(spans, self._checked_s))

    def catch_up(self) -> None:
        """Returns once they hold all that is stored. After an upgrade, that may take long."""
        with self._work_lock:
            self._check()
            for level in self._levels:
                while self._refresh(level) and not self._closing.is_set():
                    pass

    def close(self) -> None:
        """What is still stale is found by the next check, of this collector or another."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        is_failing = False
        while not self._closing.wait(POLL_S if is_failing else self._seconds_to_wait()):
            patience = time.monotonic() + LONGEST_YIELD_S
            while self._should_yield() and time.monotonic() < patience:
                if self._closing.wait(POLL_S):
                    return
            try:
                with self._work_lock:
                    self._work()
                is_failing = False
            except (ClickHouseError, OSError) as error:
                monitoring.FAILURES.labels("rollup").inc()
                if not is_failing and not self._closing.is_set():
                    logger.error("Cannot update the breakdowns; they will catch up: %s", explain(error))
                is_failing = True

    def _seconds_to_wait(self) -> float:
        return min([POLL_S, *(level.due - time.monotonic() for level in self._levels if level.stale)])

    def _work(self) -> None:
        if time.monotonic() >= self._check_due:
            self._check_due = time.monotonic() + CHECK_EVERY_S
            self._check()
        for level in self._levels:
            if level.stale and (started := time.monotonic()) >= level.due:
                is_behind = False
                try:
                    is_behind = self._refresh(level)
                finally:
                    level.rest_after(time.monotonic() - started, is_behind)
        self._finish_while_quiet()

    def _finish_while_quiet(self) -> None:
        """Resting makes room for writes. Once they stop, as after an import, it is only a delay."""
        written_at = self._written_at
        if written_at == self._finished_for or time.monotonic() < written_at + QUIET_S:
            return
        for level in self._levels:
            while level.stale and self._written_at == written_at and not self._closing.is_set():
                self._refresh(level)
        self._finished_for = written_at

    def _check(self) -> None:
        """Takes on what any collector has written lately, and records how far all is known to be done."""
        database = self._database
        now_s, recorded_s = database.now_ns() // 10**9, database.state().get("breakdowns_checked", 0)
        since = max(self._checked_s, recorded_s)
        rows = database.rows("breakdowns/written_since", since=since, oldest=self._retention.oldest_s())
        self._checked_s = now_s - SLOWEST_INSERT_S
        with self._stale_lock:
            done_s = min([since, *(each for level in self._levels for each in level.stale.values())])
        self._add(self._levels[0], {(row["model"], row["start_s"]): since for row in rows})
        if rows and done_s > recorded_s:
            database.run("set_state", name="breakdowns_checked", value=done_s)

    def _add(self, level: Level, spans: dict[Span, int]) -> None:
        with self._stale_lock:
            for (model, second), since in spans.items():
                span = (model, second - second % level.span_s)
                level.stale[span] = min(since, level.stale.get(span, since))
            monitoring.STALE_BREAKDOWNS.set(sum(len(each.stale) for each in self._levels))

    def _refresh(self, level: Level) -> bool:
        """Does the newest stale spans, so that a backlog never holds up the present. True if it left some."""
        with self._stale_lock:
            stale = list(level.stale)
        newest: set[Span] = next(batches(self._database, stale, level.span_s, level.starts_each), set())
        with self._stale_lock:
            spans = {span: level.stale.pop(span) for span in newest}
            is_behind = bool(level.stale)
        # A span whose windows have begun to expire is left alone, or it would lose what they held.
        oldest_s = self._retention.oldest_s() - (level.span_s if level is self._levels[-1] else 0)
        try:
            for chunk in statements([span for span in spans if span[1] >= oldest_s]):
                if self._closing.is_set():
                    return False
                self._compute(level, chunk)
        except BaseException:
            self._add(level, spans)
            raise
        for each in self._levels:
            self._add(each, spans if each.from_span_s == level.span_s else {})
        return is_behind

    def _compute(self, level: Level, chunk: dict[str, Any]) -> None:
        database, lengths = self._database, {"span_s": level.span_s, "from_span_s": level.from_span_s}
        comparison = "outdated_spans" if level.from_span_s else "outdated_windows"
        marks = database.read(f"breakdowns/{comparison}", **chunk, **lengths)
        outdated = {(row["model"], row["start"]): row.get("is_placed") for row in marks.to_pylist()}
        for narrowed in statements(outdated):
            for query in level.queries:
                database.run(f"breakdowns/{query}", **narrowed, **lengths)
        for run in runs((span for span, is_placed in outdated.items() if is_placed), level.span_s):
            database.run("breakdowns/gpus_from_windows", **run)
        if outdated:
            database.insert("breakdown_marks", marks.select(["model", "span_s", "start", "checksum"]))
