"""An hour of a fleet with alerts and a gateway, and a collector that serves it.

Its last minutes are real windows, and one expert is hot in the last two spans. Before them, a part of the
fleet warms the rules up. The rest of the hour, and any days before it, are copies of the rollups.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.common.fleet import Fleet
from benchmarks.common.markdown import progress
from benchmarks.common.services import Collector, redis_server, webhook
from benchmarks.common.timing import PeakMemory, wait_until_idle
from moescope_cache import RoutingCache
from moescope_collector.alerts.evaluator import Evaluator
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.store.clickhouse import Store

WARM_UP_SPANS, STEADY_SPANS, HOT_SPANS = 12, 3, 2
GATEWAY_REQUESTS = 500
LATE_ROWS = ("SELECT 1 FROM moe_windows WHERE model = 'gateway'", "SELECT 1 FROM moe_deliveries")
RAW_SUM = """SELECT sum(arraySum(counts)) FROM (
    SELECT sumForEach(token_counts) AS counts FROM layer_loads FINAL
    WHERE timestamp >= toDateTime({}) GROUP BY phase, layer_idx)"""
ROLLUP_TIMES = """SELECT table, groupArrayIf(name, type LIKE 'DateTime%') FROM system.columns
WHERE database = currentDatabase() AND table NOT LIKE 'moe_%'
GROUP BY table HAVING has(groupArray(name), 'span_s')"""


class Evaluation(NamedTuple):
    cpu_s: float
    raw_sum_s: float  # only to sum the span's raw rows
    peak_bytes: int
    firing: list


class Stored:
    def __init__(self, bench, stack):
        size = bench.workload
        whole_s = 3600 if size.days else 60
        self.until = int(time.time()) // whole_s * whole_s
        self.since = self.until - 3600
        self.raw_since = self.until - 60 * size.raw_minutes  # of the whole fleet's windows
        self.spans = range(WARM_UP_SPANS, WARM_UP_SPANS + 6 * size.raw_minutes)
        hot_from = self.spans.stop - HOT_SPANS
        self.fleet = Fleet(size, self.raw_since - 10 * WARM_UP_SPANS, bench.seed, hot_from=hot_from)
        self.model = self.fleet.model
        self.request_id = next(
            bucket.request_id
            for span in reversed(self.spans)
            for window in self.fleet.span(span)
            for bucket in window.buckets
            if bucket.request_id
        )
        self.evaluations = []  # of the last spans
        self.data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._stack, self._is_timed = stack, not bench.is_quick
        with self._open() as store:
            self._fill(store)
        with self._open() as store:
            progress("  Copying the rollups into the past")
            self._catch_up(store)
            self._copy_into_the_past(store, size.days)

    @cached_property
    def settings(self):
        redis_url, _ = self._stack.enter_context(redis_server())
        return {"redis_url": redis_url, "webhook_url": self._stack.enter_context(webhook())[0]}

    @cached_property
    def collector(self):
        collector = self._stack.enter_context(Collector(self.data, **self.settings))
        with RoutingCache(self.settings["redis_url"], timeout_s=10) as cache:
            for query in np.random.default_rng(self.fleet.seed).zipf(1.3, GATEWAY_REQUESTS):
                cache.get_or_compute(lambda query=query: (f"model-{query % 3}", 0.9), text=str(query))
        deadline = time.monotonic() + 60
        while not all(map(collector.sql, LATE_ROWS)) and time.monotonic() < deadline:
            time.sleep(0.2)
        collector.hottest(self.model, until=self.until)
        self._settle(collector.process)
        return collector

    def _open(self):
        return closing(Store.open(None, self.data / "clickhouse"))

    def _settle(self, process):
        if self._is_timed:
            wait_until_idle(process)

    def _fill(self, store):
        """The rules run as they would have, by a clock of their own."""
        store.breakdowns.close()  # their CPU time would pass for the rules'. The next store builds them
        fleet, now_s = self.fleet, self.fleet.since
        evaluator = Evaluator(store, AlertSettings(), "", ThreadPoolExecutor(), lambda: None, now_s)
        for span in range(self.spans.stop):
            if span % 60 == 0:
                progress(f"  Storing span {span} of {self.spans.stop}")
            senders = (
                fleet.senders if span in self.spans else fleet.senders[: 2 * fleet.workload.replica_ranks]
            )
            for first in range(0, len(senders), 128):
                store.writer.submit(fleet.span(span, senders[first : first + 128])).result()
            store.rollups.catch_up()
            now_s = fleet.since + 10 * span + 10
            if is_timed := span >= fleet.hot_from - STEADY_SPANS:
                self._settle(psutil.Process())
            peak, started = PeakMemory(), time.process_time()
            list(evaluator.work(lambda: now_s + 5))  # noqa: B023
            if is_timed:
                evaluated, peak_bytes = time.process_time(), peak.read()
                store.run_sql(RAW_SUM.format(now_s - 10), "TSV")
                firing = [alert for alert in evaluator.alerts(now_s) if alert.state == "firing"]
                times = evaluated - started, time.process_time() - evaluated
                self.evaluations.append(Evaluation(*times, peak_bytes, firing))

    def _catch_up(self, store):
        store.rollups.catch_up()
        store.breakdowns.catch_up()

    def _copy_into_the_past(self, store, days):
        with closing(store.database.new_reader()) as reader:
            tables = reader.query(ROLLUP_TIMES).result_rows

        def insert(statement):
            store.database.change_schema([f"{statement} SETTINGS max_block_size = 1024, max_threads = 2"])

        def copy(spans, first_s, length_s, shifts_s):
            for table, times in tables:
                shifted = ", ".join(f"{column} - toIntervalSecond(shift) AS {column}" for column in times)
                where = f"{spans} AND start >= {first_s} AND start < {first_s + length_s}"
                for first in range(0, len(shifts_s), 24):
                    insert(
                        f"INSERT INTO {table} SELECT rows.* REPLACE ({shifted}) "
                        f"FROM (SELECT * FROM {table} FINAL WHERE {where}) AS rows "
                        f"ARRAY JOIN {list(shifts_s[first : first + 24])} AS shift"
                    )

        minutes = range(self.since, self.fleet.since, 60)
        copy("span_s < 3600", self.raw_since, 60, [self.raw_since - minute for minute in minutes])
        for minute in (*minutes[:1], *minutes[-1:]):  # a late window has its hour summed again
            late = replace(self.fleet, since=minute).window(1, 0)
            store.writer.submit([replace(late, sequence=minute)]).result()
        self._catch_up(store)
        if hours := range(3600, days * 86_400, 3600):  # a long range reads hours, and minutes at its start
            copy("span_s = 3600", self.since, 3600, hours)
            copy("span_s < 3600", self.since, 3600, hours[-1:])
        layers, spans = self.fleet.workload.layers, max(360, days * 8640)
        moments = f"{self.fleet.since} - 10 * number AS at FROM numbers({spans})"
        insert(
            f"INSERT INTO drift_scores (model, phase, timestamp, score, threshold, layer_ids, layer_scores) "
            f"SELECT '{self.model}', arrayJoin(['decode', 'prefill']), at, randCanonical(), 2, "
            f"range({layers}) AS ids, arrayMap(id -> randCanonical(at + id), ids) FROM (SELECT {moments})"
        )
        insert(f"INSERT INTO collector_reports (lag_s, lagged_windows, timestamp) SELECT 12, 128, {moments}")
