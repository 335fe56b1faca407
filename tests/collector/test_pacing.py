"""Steady traffic shares its inserts and rollups, and whoever waits for them does not wait long."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from moescope_collector.store import clickhouse, pace, rollups, writer
from moescope_collector.store.clickhouse import Store
from moescope_schema import sql
from moescope_schema.window import Status
from support import make_window

FOREVER_S = 3600


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pace, "CREDIT_S", 0)
        patch.setattr(writer, "STEADY_INTERVAL_S", FOREVER_S)
        patch.setattr(writer, "LATE_S", 600)
        patch.setattr(clickhouse, "ROLLUP_WAIT_S", 120)
        for name in ("UNWATCHED_REST", "LONGEST_UNWATCHED_REST_S", "CHECK_EVERY_S"):
            patch.setattr(rollups, name, 100 * FOREVER_S)
        with closing(Store.open(None, tmp_path_factory.mktemp("pacing"))) as store:
            store.writer.submit([make_window("first", [[1]])]).result(120)
            store.rollups.catch_up()
            yield store


@pytest.mark.parametrize("reason", ["late", "closed", "again", "points", "crowd"])
def test_steady_windows_share_the_insert_of_a_sender_that_is_held_up(store, name, reason):
    earlier, fresh = make_window(name, [[1]], ago_s=900), make_window(name, [[1]])
    store.writer.submit([earlier]).result(120)
    steady = store.writer.submit([make_window(name, [[1]])])
    with pytest.raises(TimeoutError):
        steady.result(0.3)
    windows = {
        "late": [make_window(name, [[1]], ago_s=900)],
        "closed": [replace(fresh, status=Status("closed"))],
        "again": [replace(fresh, source=earlier.source)],
        "points": [fresh],
        "crowd": [make_window(name, [[1]]) for _ in range(writer.CROWD_REQUESTS - 1)],
    }[reason]
    for stored in [
        *(store.writer.submit([each], version=int(reason == "points")) for each in windows),
        steady,
    ]:
        stored.result(120)


@pytest.mark.parametrize("is_second_reader", [False, True])
def test_rollups_rest_until_sql_names_them(store, name, monkeypatch, is_second_reader):
    monkeypatch.setattr(store.rollups, "_watched_until", 0)
    store.writer.submit([make_window(name, [[1, 2]], ago_s=900)]).result(120)
    assert not store.expert_load(name, "", 2, 0, 2**31).tokens.any()
    if is_second_reader:  # as when two SQL rules run together
        monkeypatch.setattr(store.rollups, "_rested_at", time.monotonic() + 1)
        store.rollups.watch()
    total = f"SELECT sum(token_count) FROM moe_expert_history(span_s = 3600) WHERE model = '{name}'"
    assert store.run_sql(total, "TSV") == b"3\n"


def test_sql_waits_for_the_rollups_through_each_view_of_them_and_no_other():
    for view in sql.views():
        assert bool(clickhouse.READS_ROLLUPS.search(view.split()[4])) == ("expert_rollups" in view), view
