"""The store in this process: embedded, over HTTP, and on the server at TEST_CLICKHOUSE_URL if that is set."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient

from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.errors import UserError
from moescope_collector.store import point_queue, writer
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.points import Labels, Point, Quantity, store_points
from moescope_schema import sql, wire
from moescope_schema.window import Bucket, Placement, Source
from support import PROTOBUF, free_port, make_window, otlp_request, wait_until

DAY_S = 86_400
PLACEMENT = Placement(0, 2, np.zeros(1, np.uint16), np.array([[0, 1]], np.int32))


def write(store, *windows):
    store.writer.submit(windows).result()


def rows(store, statement):
    return json.loads(store.run_sql(statement, "JSONCompact"))["data"]


def totals(store):
    """In the raw data, and in the rollups of each span."""
    views = ["moe_expert_trace", *(f"moe_expert_history(span_s = {span})" for span in sql.ROLLUP_SPANS_S)]
    return [int(rows(store, f"SELECT sum(token_count) FROM {view}")[0][0]) for view in views]


def test_late_and_repeated_windows_count_once_everywhere(open_store):
    windows = [
        make_window("o'brien\\", [[1, 2**n]], ago_s=age) for n, age in enumerate([0, 5, 70, 4000, 9 * DAY_S])
    ]
    with open_store() as store:
        for batch in (windows[:2], windows[::-1], windows[3:4] * 2):
            write(store, *batch)
            store.rollups.catch_up()
        assert totals(store) == [5 + 31] * 4


def test_any_range_is_covered_by_rollups_exactly_once(open_store):
    random, now = np.random.default_rng(0), int(time.time())
    ages = random.integers(20, 3 * 3600, 60)
    windows = [make_window("m", [[int(random.integers(1, 10**6))]], ago_s=age) for age in ages]
    with open_store() as store:
        write(store, *windows)
        store.rollups.catch_up()
        for since, until in np.sort(now - random.integers(0, [[60], [700], [12_000]] * 4, (12, 2))).tolist():
            inside = [w for w in windows if since // 10 <= w.end_ns // 10**10 <= until // 10]
            assert store.expert_load("m", "", 1, since, until).tokens.sum() == sum(
                w.counts.sum() for w in inside
            )


def test_rollups_that_a_collector_left_undone_are_found_by_the_next(open_store):
    with open_store() as store:
        write(store, make_window("m", [[1, 2]]))
        store.rollups.catch_up()
        store.rollups.close()
        write(store, make_window("m", [[4, 0]]), make_window("m", [[8, 0]], ago_s=2 * DAY_S))
        assert totals(store) == [15, 3, 3, 3]
    with open_store() as store:
        store.rollups.catch_up()
        assert totals(store) == [15] * 4


@pytest.mark.parametrize("statements_done", [1, 2])
def test_a_refresh_that_was_cut_short_is_finished_by_the_next_collector(
    test_server, tmp_path, statements_done
):
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store.rollups.catch_up()
        test_server.faults += [("INSERT INTO expert_rollups", lambda: None)] * statements_done
        test_server.faults += [("INSERT INTO expert_rollups", "refuse")] * 100
        write(store, make_window("m", [[1, 2]]))
        wait_until(lambda: len(test_server.faults) < 100)
        assert totals(store) == [3, 3, 3 * (statements_done - 1), 0]
    test_server.faults.clear()
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store.rollups.catch_up()
        assert totals(store) == [3] * 4


def test_several_collectors_share_one_database(open_store):
    windows = [make_window("m", [[1, n]], ago_s=n) for n in range(12)]

    def send_all(store):
        for window in windows:
            write(store, window)
            store.rollups.catch_up()

    with open_store() as first, open_store() as second, ThreadPoolExecutor(2) as pool:
        list(pool.map(send_all, [first, second]))
        assert totals(first) == [12 + 66] * 4


def test_gate_means_of_busy_layers_stay_within_half_a_percent(open_store):
    gates = 10.0 ** np.random.default_rng(0).uniform(-8, 4, (1, 500))
    with open_store() as store:
        write(store, make_window("m", np.full((1, 500), 1000), gate=gates))
        stored = rows(store, "SELECT gate_score FROM moe_expert_trace ORDER BY expert_idx")
    np.testing.assert_allclose(np.ravel(stored), gates[0], rtol=0.004)


def test_retention_is_kept_with_the_data(open_store):
    with open_store(raw_days=30, rollup_days=60) as store:
        write(store, make_window("m", [[1]], ago_s=20 * DAY_S), make_window("m", [[2]]))
        store.rollups.catch_up()
    with open_store() as store:  # someone forgot the config file
        assert (store.retention.raw_days, totals(store)) == (30, [3] * 4)
    with open_store(raw_days=7) as store:
        wait_until(lambda: totals(store) == [2, 2, 3, 3])
    with open_store(raw_days=30) as store:  # a window from the expired days would replace their rollups
        assert store.retention.oldest_s() == pytest.approx(time.time() - 7 * DAY_S, abs=60)
    with pytest.raises(UserError, match=r"raw_days \(90\) must be .* below rollup_days \(60\)"):
        open_store(raw_days=90)


def test_every_view_works_from_another_database_and_time_zone(open_store):
    window = make_window("m", [[1, 2]], slot_counts=np.array([[1, 2]], np.uint64), placements=(PLACEMENT,))
    span = "since = toUnixTimestamp(now()) - 60, until = toUnixTimestamp(now())"
    arguments = {"span_s": "(span_s = 60)", "model": f"(model = 'm', {span})", "since": f"({span})", "": ""}
    with (
        open_store() as store,
        closing(store.database._connect(settings={"session_timezone": "Asia/Tokyo"})) as client,
    ):
        write(store, replace(window, buckets=(Bucket(request_id="r"),), router_biases=window.gate_sums[0]))
        store.rollups.catch_up()
        store.breakdowns.catch_up()
        store.reports.report()
        database, client.database = client.database, "system"
        for view in sql.views():
            first = next(name for name in arguments if not name or f"{{{name}:" in view)
            rows = client.query(f"SELECT * FROM {database}.{view.split()[4]}{arguments[first]}").result_rows
            is_of_windows = not view.split()[4].startswith(
                ("moe_alerts", "moe_drift", "moe_deliv", "moe_gateway")
            )
            assert bool(rows) == is_of_windows, view


def test_a_counters_reading_that_was_stored_halfway_is_finished_by_the_next(test_server, tmp_path):
    def reading(value, ago_s):
        return [Point(labels, now_ns - ago_s * 10**9, 7, 0, 0, Quantity.TOKENS, now_ns - 10**12, value)]

    labels, now_ns = Labels(Source("m", 0, 1), Bucket(), 1, 0), time.time_ns()
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store_points(store, reading(10, ago_s=400))
        for value, ago_s in ((110, 300), (112, 200)):
            test_server.faults.append((f"INSERT INTO .?{sql.LOADS_TABLE}", "refuse"))
            with pytest.raises(writer.NotStoredError):
                store_points(store, reading(value, ago_s))
        store_points(store, reading(115, ago_s=0))
        store.rollups.catch_up()
        assert totals(store) == [115] * 4


def test_a_new_counter_does_not_have_the_past_of_the_others_built_again(test_server, tmp_path):
    def reading(stream, value, ago_s):
        labels = Labels(Source("m", 0, stream), Bucket(), 1, 0)
        return Point(labels, now_ns - ago_s * 10**9, stream, 0, 0, Quantity.TOKENS, now_ns - 10**13, value)

    now_ns, oldest = time.time_ns(), "SELECT argMin(version, timestamp) FROM window_reports FINAL"
    with closing(Store.open(test_server.url, tmp_path)) as store:
        store_points(store, [reading(1, 10, ago_s=3000), reading(1, 20, ago_s=60)])
        version = store.run_sql(oldest, "TSV")
        store_points(store, [reading(1, 30, ago_s=0), reading(2, 5, ago_s=0)])
        store.rollups.catch_up()
        assert (store.run_sql(oldest, "TSV"), totals(store)) == (version, [35] * 4)


def test_requests_of_points_that_wait_together_are_stored_together(monkeypatch):
    def store(points):
        may_go.wait()
        batches.append(points)
        if "bad" in points[0].labels:
            raise OSError

    def at(minute, labels=()):
        return [Point(labels, minute * 60 * 10**9, 0, 0, 0, Quantity.TOKENS, 0, 1)]

    monkeypatch.setattr(point_queue, "THREADS", 1)
    may_go, batches = threading.Event(), []
    with closing(point_queue.PointQueue(store)) as queue:
        bad, *good = map(queue.submit, [at(0, ["bad"]), at(1), at(2), at(1)])
        monkeypatch.setattr(point_queue, "MAX_QUEUED_POINTS", 2)
        with pytest.raises(writer.NotStoredError, match="busy"):
            queue.submit(at(1))
        assert not good[0].cancel()
        may_go.set()
    assert (list(map(len, batches)), type(bad.exception())) == ([1, 2, 1], OSError)
    assert [each.result() for each in good] == [None] * 3


def test_a_full_queue_turns_senders_away(open_store, monkeypatch):
    with open_store() as store:
        monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", -1)
        with pytest.raises(writer.NotStoredError, match="busy"):
            write(store, make_window("m", [[1]]))


@pytest.mark.parametrize("fault", ["refuse", "lose the reply"])
@pytest.mark.parametrize("table", [sql.LOADS_TABLE, sql.REPORTS_TABLE])
def test_a_window_is_acknowledged_only_once_it_is_stored(test_server, tmp_path, fault, table):
    body = otlp_request(wire.encode(make_window("m", [[1, 2]])))
    with closing(Store.open(test_server.url, tmp_path)) as store:
        http = TestClient(create_app(store, Access("owner", "ingest", on_loopback=True)), "http://127.0.0.1")
        test_server.faults += [(f"INSERT INTO .?{table}", fault)] * 4  # the client has retries of its own
        refused = http.post("/v1/logs", content=body, headers=PROTOBUF)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        wait_until(lambda: http.post("/v1/logs", content=body, headers=PROTOBUF).status_code == 200)
        store.rollups.catch_up()
        assert (totals(store), rows(store, "SELECT count() FROM moe_windows")) == ([3] * 4, [[1]])


def test_the_store_recovers_when_its_server_comes_back(test_server, tmp_path):
    with closing(Store.open(test_server.url, tmp_path)) as store:
        test_server.faults += [("from the shorter ones", "refuse")] * 2
        write(store, make_window("m", [[1, 2]]))
        test_server.is_down = True
        with pytest.raises(writer.NotStoredError):
            write(store, make_window("m", [[9, 9]]))
        assert "does not answer" in store.problem()
        test_server.is_down = False
        wait_until(lambda: totals(store) == [3] * 4)
        assert store.problem() is None


def test_an_unreachable_server_is_named_without_its_password(tmp_path):
    with pytest.raises(
        UserError, match=r"Cannot open ClickHouse at http://127\.0\.0\.1.*Connection refused"
    ) as error:
        Store.open(f"http://user:secret@127.0.0.1:{free_port()}", tmp_path)
    assert "secret" not in str(error.value)
