"""The rollups by replica, tenant, rank and GPU, and the collector's own counts."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from moescope_collector import monitoring
from moescope_collector.store import breakdowns
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.spans import runs
from moescope_dashboards.catalogue import dashboards
from moescope_schema import sql
from moescope_schema.window import Bucket, Placement, Source
from support import make_window, wait_until
from traffic import Traffic

DAY_S = 86_400
ARRAYS = "SELECT sum(arraySum(token_counts)) FROM expert_breakdowns FINAL WHERE"


def write(store, *windows):
    store.writer.submit(windows).result()


def rows(store, statement):
    return json.loads(store.run_sql(statement, "JSONCompact"))["data"]


def totals(store):
    """The picks in each breakdown at each span, which must all agree."""
    splits = ("replica", "tenant", "replica and tenant")
    sums = [f"{ARRAYS} span_s = {span} AND split = '{split}'" for span in (60, 3600) for split in splits]
    for span in sql.ROLLUP_SPANS_S:
        sums.append(f"SELECT sum(picks) FROM moe_traffic_history(span_s = {span})")
        sums.append(f"SELECT sum(arraySum(gpu_tokens)) FROM moe_balance_history(span_s = {span})")
        sums.append(f"SELECT sum(steps) FROM moe_rank_history(span_s = {span})")
    return {int(row[0]) for row in rows(store, " UNION ALL ".join(f"SELECT toUInt64(({s}))" for s in sums))}


def placement(experts, ago_s):
    since_ns = time.time_ns() - ago_s * 10**9
    return (Placement(since_ns, 2, np.zeros(1, np.uint16), np.array([experts], np.int32)),)


def window(picks, ago_s=0, model="o'brien\\"):
    """It has as many steps as picks, so that the ranks' rollups have the same total as the others."""
    placed = replace(placement([0, 1], 0)[0], since_ns=0)
    fields = {"buckets": (Bucket("decode", "acme"),), "placements": (placed,)}
    return make_window(model, [[1, picks - 1]], steps=picks, ago_s=ago_s, **fields)


def test_late_and_repeated_windows_count_once(open_store):
    windows = [window(2 ** (n + 1), age) for n, age in enumerate([0, 70, 4000, 9 * DAY_S])]
    with open_store() as store:
        for batch in (windows[:2], windows[::-1], windows[2:3] * 2):
            write(store, *batch)
            store.breakdowns.catch_up()
        assert totals(store) == {30}


def test_they_keep_up_unasked_and_a_new_collector_fills_in_what_is_stored(tmp_path):
    with closing(Store.open(None, tmp_path)) as store:
        write(store, window(2))
        wait_until(lambda: totals(store) == {2}, 120)
        store.breakdowns.close()
        write(store, window(4), window(8, ago_s=13 * DAY_S))
        assert totals(store) == {2}
    with closing(Store.open(None, tmp_path)) as store:
        wait_until(lambda: totals(store) == {14}, 120)


@pytest.mark.parametrize("table", ["rank_rollups", "expert_breakdowns", "breakdown_marks"])
def test_work_that_was_cut_short_is_finished_by_the_next_collector(test_server, tmp_path, table):
    with closing(Store.open(test_server.url, tmp_path)) as store:
        test_server.faults += [(f"INSERT INTO .?{table}", "refuse")] * 1000
        write(store, window(3))
        wait_until(lambda: len(test_server.faults) < 1000)
    test_server.faults.clear()
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store.breakdowns.catch_up()
        assert totals(store) == {3}
        test_server.statements.clear()
        store.breakdowns.catch_up()
        assert not [each for each in test_server.statements if "INSERT INTO expert_breakdowns" in each]


def test_several_collectors_share_the_work(tmp_path):
    windows = [window(2 + n, ago_s=7 * n) for n in range(3)]

    def send_all(store):
        for each in windows:
            write(store, each)
            store.breakdowns.catch_up()

    stores = [closing(Store.open(None, tmp_path)) for _ in range(2)]
    with stores[0] as first, stores[1] as second, ThreadPoolExecutor(2) as pool:
        list(pool.map(send_all, [first, second]))
        first.breakdowns.catch_up()
        assert totals(first) == {9}


def test_a_placement_that_arrives_late_applies_to_the_windows_since(tmp_path):
    counts, loads = (
        [[30, 30, 10, 10]],
        "SELECT gpu_tokens FROM moe_balance_history(span_s = 60) ORDER BY start",
    )
    with closing(Store.open(None, tmp_path)) as store:
        write(store, make_window("m", counts, ago_s=600, placements=placement([0, 1, 2, 3], 700)))
        write(store, make_window("m", counts, ago_s=300))
        store.breakdowns.catch_up()
        assert rows(store, loads) == [[[60, 20]], [[60, 20]]]
        write(store, make_window("m", [[0] * 4], placements=placement([0, 2, 1, 3], 400)))
        store.breakdowns.catch_up()
        assert rows(store, loads) == [[[60, 20]], [[40, 40]]]


def test_only_the_busiest_tenants_keep_arrays_but_all_keep_their_totals(tmp_path):
    def tenants(first, picks):
        buckets = tuple(Bucket("", f"t{n}", f"r{n}") for n in range(first, first + 100))
        one = make_window("m", [[[picks + n]] for n in range(100)], buckets=buckets)
        return replace(one, start_ns=0, end_ns=end_ns)

    end_ns = time.time_ns()
    with closing(Store.open(None, tmp_path)) as store:
        for first, picks in ((0, 1), (100, 1000)):  # the second hundred take the places of the first
            write(store, tenants(first, picks))
            store.breakdowns.catch_up()
        kept = "SELECT span_s, split, count(), min(token_counts[1]) FROM expert_breakdowns FINAL"
        assert rows(store, f"{kept} WHERE notEmpty(token_counts) GROUP BY ALL ORDER BY ALL") == [
            [60, "replica", 1, 110_000],
            [60, "tenant", 32, 1068],
            [60, "replica and tenant", 32, 1068],
            [60, "request", 32, 1068],
            [3600, "replica", 1, 110_000],
            [3600, "tenant", 32, 1068],
            [3600, "replica and tenant", 32, 1068],
        ]
        all_of_them = "SELECT uniqExact(tenant), sum(picks) FROM moe_traffic_history(span_s = 3600)"
        assert rows(store, all_of_them) == [[200, 110_000]]


def test_the_rollups_agree_with_the_views_of_the_raw_data(tmp_path):
    with closing(Store.open(None, tmp_path)) as store:
        traffic = Traffic(minutes=3).store_in(store)  # its placement changes in the middle of a minute
        span = f"model = 'fleet', since = {traffic.since}, until = {traffic.until}"
        for columns, rolled_up, raw in (
            ("layer_idx, round(balance, 9), is_measured", "moe_balance_history", f"moe_balance({span})"),
            ("rank, layer_idx, steps, tokens, round(latency_us)", "moe_rank_history", "moe_layer_latency"),
        ):
            found = rows(
                store,
                f"SELECT toUInt32(start), replica, {columns} FROM {rolled_up}(span_s = 60) ORDER BY ALL",
            )
            assert found
            assert found == rows(
                store, f"SELECT toUInt32(minute), replica, {columns} FROM {raw} ORDER BY ALL"
            )


def test_every_panel_runs_on_distributed_tables(local_cluster, tmp_path):
    with closing(Store.open("unused", tmp_path, local_cluster)) as store:
        traffic = Traffic(minutes=2).store_in(store)
        scope = {"model": traffic.model, "since": traffic.since, "until": traffic.until, "step_s": 1}
        filters = {"replica": ["a"], "phase": [], "layer": [], "tenant": [], "request": ""}
        for query in {panel.query for dashboard in dashboards().values() for panel in dashboard.panels}:
            result = store.database.read(query, **scope, **filters)
            assert len(result) or not query.startswith(("panels/hot/", "panels/gpus/")), query


def test_a_shorter_retention_keeps_the_hours(tmp_path):
    with closing(Store.open(None, tmp_path)) as store:
        write(store, window(5, ago_s=10 * DAY_S))
        store.breakdowns.catch_up()
    with closing(Store.open(None, tmp_path, raw_days=2)) as store:
        wait_until(lambda: rows(store, f"{ARRAYS} span_s = 60") == [[0]])
        store.breakdowns.catch_up()
        assert rows(store, f"{ARRAYS} span_s = 3600 AND split = 'replica'") == [[5]]


def test_a_rest_ends_when_the_writes_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(breakdowns, "QUIET_S", 0.1)
    with closing(Store.open(None, tmp_path)) as store:
        for level in store.breakdowns._levels:
            level.due = math.inf
        write(store, window(5))
        wait_until(lambda: rows(store, f"{ARRAYS} span_s = 3600 AND split = 'replica'") == [[5]])


def test_runs_of_spans():
    assert [tuple(run.values()) for run in runs([("a", 20), ("b", 30), ("a", 10), ("a", 50)], 10)] == [
        ("a", 10, 29),
        ("a", 50, 59),
        ("b", 30, 39),
    ]


@pytest.mark.parametrize("fault", ["refuse", "lose the reply"])
def test_the_collectors_own_counts_are_stored_once(test_server, tmp_path, fault):
    with closing(Store.open(test_server.url, tmp_path)) as store:
        closed = replace(window(2, ago_s=5000), status=replace(window(2).status, state="closed"))
        write(store, make_window("m", [[1]], ago_s=100, source=Source("m", 0, 1)), closed)
        monitoring.RECORDS.labels("logs", "rejected").inc(3)
        monitoring.REQUESTS.labels("logs", 400).inc()
        monitoring.REQUESTS.labels("logs", 200).inc()
        test_server.faults += [("INSERT INTO .?collector_reports", fault)] * 100
        store.reports.report()
        test_server.faults.clear()
        monitoring.RECORDS.labels("logs", "rejected").inc(4)
        store.reports.report()
        store.reports.report()
        counts = "SELECT sum(rejected_records), sum(refused_requests), max(lag_s) FROM moe_collectors"
        [[rejected, refused, lag_s]] = rows(store, counts)
    assert (rejected, refused) == (7, 1)
    assert 100 <= lag_s < 2000  # an import's age is no lag
