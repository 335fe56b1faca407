"""How many spans are rolled up in one statement."""

from contextlib import closing

import pytest

from moescope_collector.store import batches
from moescope_collector.store.clickhouse import Store
from support import make_window


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("store"))) as opened:
        yield opened


def test_thin_traffic_over_days_is_rolled_up_in_a_few_statements(store, monkeypatch):
    statements, run = [], store.database.run
    monkeypatch.setattr(
        store.database, "run", lambda query, **rest: statements.append(query) or run(query, **rest)
    )
    store.writer.submit([make_window("thin", [[1, 2]], ago_s=300 * each) for each in range(600)]).result()
    store.rollups.catch_up()

    totals = (
        "SELECT sum(arraySum(token_counts)) FROM expert_rollups FINAL WHERE model = 'thin' GROUP BY span_s"
    )
    assert store.run_sql(totals, "TSV").split() == [b"1800"] * 3
    assert 1 <= statements.count("rollups/from_windows") <= 3


def test_only_light_spans_go_more_at_a_time(store, monkeypatch):
    windows = [make_window("weighed", [[1, 2]], ago_s=100 * each) for each in range(7)]
    store.writer.submit(windows).result()
    spans = [("weighed", window.end_ns // 10**10 * 10) for window in windows]

    def found(**limits):
        with monkeypatch.context() as patch:
            for name, limit in limits.items():
                patch.setattr(batches, name, limit)
            return list(batches.batches(store.database, spans, 10, least=3))

    assert found() == [set(spans)]
    assert found(LIGHT_CELLS=1) == found(WEIGHED_ROWS=2) == [set(spans[:3]), set(spans[3:6]), set(spans[6:])]
