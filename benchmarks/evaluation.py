"""CPU time of one evaluation of DeepSeek-V3, embedded ClickHouse's included.

    python benchmarks/evaluation.py [RANKS...]

Each rank sends both phases with gates, times and slot counts, under a placement. The rollups are brought up
to date before the clock starts, since the dashboards need them with or without alerts.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from harness import row, skewed_shares, table
from moescope_collector.alerts.evaluator import Evaluator
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Audit, Bucket, Placement, Source, Status, Window

LAYERS, EXPERTS, TOP_K, TOKENS = 58, 256, 8, 8000
REPLICA_RANKS = 64
WARM_UP_SPANS, STEADY_SPANS, HOT_SPANS = 10, 6, 2
BUCKETS = (Bucket("prefill", "acme"), Bucket("decode", "acme"))
LAYER_IDS = np.arange(3, 3 + LAYERS, dtype=np.uint16)
SLOTS = np.tile(np.arange(EXPERTS, dtype=np.int32), (LAYERS, 1))
RAW_SUM = """SELECT sum(arraySum(counts)) FROM (
    SELECT sumForEach(token_counts) AS counts FROM layer_loads FINAL
    WHERE timestamp >= toDateTime({}) GROUP BY phase, layer_idx)"""


def windows(ranks, start_s, shares, random, state="recording", is_first=False):
    """One span, a replica at a time. Its ranks end their windows at different times."""
    size, per_layer = min(ranks, REPLICA_RANKS), np.ones(LAYERS, np.uint64)
    placement = Placement(start_s * 10**9, size, LAYER_IDS, SLOTS)
    for replica in range(ranks // size):
        drawn = random.multinomial(TOKENS * TOP_K // 2, shares, size=(size, 2, LAYERS)).astype(np.uint64)
        yield [
            Window(
                Source("deepseek-v3", rank, replica * size + rank, "", f"{ranks}-{replica}", rank, size),
                sequence=start_s,
                start_ns=(start_s - 10) * 10**9 + rank * 10**10 // size,
                end_ns=start_s * 10**9 + rank * 10**10 // size,
                top_k=TOP_K,
                buckets=BUCKETS,
                layer_ids=LAYER_IDS,
                counts=counts,
                gate_sums=(counts / TOP_K).astype(np.float32),
                steps=per_layer * 200,
                timed_steps=per_layer * 200,
                time_ns=per_layer * 200 * int(random.normal(300_000, 10_000)),
                status=Status(state),
                audit=Audit(per_layer * TOKENS, *[per_layer * 0] * 5),
                placements=(placement,) * (is_first and rank == 0),
                slot_counts=counts.sum(axis=0),
            )
            for rank, counts in enumerate(drawn)
        ]


def cpu_ms(work):
    """Waits for merges to end first, since the clock is the whole process's."""
    for _ in range(100):
        started = time.process_time()
        time.sleep(0.2)
        if time.process_time() - started < 0.01:
            break
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started)


def measure(store, ranks):
    random, usual = np.random.default_rng(0), skewed_shares(LAYERS, EXPERTS)
    hot = usual.copy()
    hot[20, 7] = 0.11
    hot /= hot.sum(axis=1, keepdims=True)
    now_s = int(time.time()) // 10 * 10 - 3600
    evaluator = Evaluator(store, AlertSettings(), "", ThreadPoolExecutor(), lambda: None, now_s)

    def evaluate():
        list(evaluator.work(lambda: now_s))

    def span(ranks, shares, **options):
        nonlocal now_s
        for batch in windows(ranks, now_s, shares, random, **options):
            store.writer.submit(batch).result()
        now_s += 10
        store.rollups.catch_up()
        store.breakdowns.catch_up()
        return cpu_ms(evaluate)

    for number in range(WARM_UP_SPANS):  # on one rank, to save time
        span(1, usual, state="closed" if number == WARM_UP_SPANS - 1 else "recording")
    steady = [span(ranks, usual, is_first=number == 0) for number in range(STEADY_SPANS)]
    assert evaluator.alerts(now_s) == []
    raw = cpu_ms(lambda: store.run_sql(RAW_SUM.format(now_s - 10), "TSV"))
    firing = [span(ranks, hot) for _ in range(HOT_SPANS)][-1]
    fired = [alert for alert in evaluator.alerts(now_s) if alert.state == "firing"]
    assert [alert.details["tenants"][0]["tenant"] for alert in fired] == ["acme"] * len(BUCKETS)
    return statistics.median(steady[1:]), raw, firing


def main(fleets):
    headings = (
        "Ranks",
        "One evaluation",
        "Only summing the span's raw rows",
        "Ratio",
        "One that explains two new alerts",
    )
    table("CPU time to evaluate DeepSeek-V3, in ms", *headings)
    for ranks in fleets:
        with tempfile.TemporaryDirectory() as data, closing(Store.open(None, Path(data))) as store:
            steady, raw, firing = measure(store, ranks)
        row(f"{ranks:,}", f"{steady:.0f}", f"{raw:.0f}", f"{steady / raw:.2f}", f"{firing:.0f}")


if __name__ == "__main__":
    main([int(ranks) for ranks in sys.argv[1:]] or [8, 128, 1024])
