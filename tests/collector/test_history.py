"""A stored range as a History, in the collector and through its API."""

import time
from contextlib import closing

import numpy as np
import pytest

from moescope_collector.cli.sources import Selection
from moescope_collector.errors import UserError
from moescope_collector.store import history as stored
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Audit, Bucket, Source
from support import make_window

START = int(time.time()) // 3600 * 3600 - 4 * 3600


def window_at(second, model, counts, **fields):
    end_ns = (START + second) * 10**9
    return make_window(model, counts, start_ns=end_ns - 10**9, end_ns=end_ns, **fields)


@pytest.fixture
def load(collector, name, monkeypatch):
    monkeypatch.setenv("MOESCOPE_DATA", str(collector.data))
    return lambda max_spans=64, **flags: Selection(**{"model": name, "last": "6h"} | flags).routing(max_spans)


def test_any_range_and_span_hold_exactly_their_windows(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    seconds, counts = np.sort(random.choice(3 * 3600, 80, replace=False)), random.integers(1, 9, (80, 2, 3))
    monkeypatch.setattr(stored, "CELLS_PER_QUERY", 6 * 200)
    with closing(Store.open(None, tmp_path)) as store:
        windows = [window_at(int(second), "m", each) for second, each in zip(seconds, counts, strict=True)]
        store.writer.submit(windows).result()
        store.rollups.catch_up()
        for span_s in (10, 30, 60, 600, 3600, 7200):
            since, until = random.integers(0, 360) * 10, random.integers(720, 1080) * 10
            history = stored.read_history(store, "m", "", 3, None, START + since, START + until, span_s)
            inside = (seconds >= since) & (seconds < until)
            starts = np.maximum((START + seconds[inside]) // span_s * span_s, START + since)
            assert history.starts_s.tolist() == np.unique(starts).tolist()
            assert history.counts.tolist() == [
                counts[inside][starts == start].sum(axis=0).tolist() for start in history.starts_s
            ]
        assert len(stored.read_history(store, "other", "", 3, None, START, START + 10_000, 10)) == 0
        monkeypatch.setattr(stored, "MAX_CELLS", 60)
        with pytest.raises(UserError, match="Ask for a shorter one"):
            stored.find_routing(store, None, None, None, START, None, max_spans=None)
        coarse = stored.find_routing(store, None, None, None, START, None).history
        assert coarse.counts.size <= 60
        assert coarse.counts.sum() == counts.sum()


def test_phases_replicas_gates_and_drops(collector, name, load):
    phases, ones = (Bucket("prefill"), Bucket("decode")), np.ones(1, np.uint64)
    broken = Audit(100 * ones, 0 * ones, 0 * ones, 0 * ones, 0 * ones, 100 * ones)
    collector.send(
        window_at(1, name, [[[4, 0]], [[1, 2]]], buckets=phases, source=Source(name, 0, 1, replica="a")),
        window_at(2, name, [[5, 0]], gate=np.nan, drops=np.array([[[0, 7]]], np.uint64)),
        window_at(25, name, [[0, 3]], gate=np.nan),
        window_at(45, name, [[200, 0]], audit=broken),
    )
    history = load().history
    assert history.counts.tolist() == [[[10, 2]], [[0, 3]]]
    np.testing.assert_equal(history.gate_sums, [[[2.5, 0.5]], [[0, np.nan]]])
    assert history.drops.tolist() == [[[0, 7]], [[0, 0]]]
    assert load(phase="decode").history.counts.tolist() == [[[1, 2]]]
    assert load(replica="a").history.counts.tolist() == [[[5, 2]]]
    assert load(max_spans=1).history.counts.tolist() == [[[10, 5]]]
    with pytest.raises(UserError, match="no usable routing with replica 'b'"):
        load(replica="b")


def test_the_newest_revision_is_the_default_and_what_is_missing_is_named(collector, name, load):
    collector.send(
        window_at(1, name, [[1, 0]], source=Source(name, 0, 1, "v1")),
        window_at(500, name, [[0, 2]], source=Source(name, 0, 2, "v2")),
    )
    routing = load()
    assert (routing.revision, routing.history.counts.tolist()) == ("v2", [[[0, 2]]])
    assert "revision v1" in routing.notes[0]
    assert load(revision="v1").history.counts.tolist() == [[[1, 0]]]
    with pytest.raises(UserError, match="It has 'v2', 'v1'"):
        load(revision="v3")
    with pytest.raises(UserError, match="These do"):
        load(model="misspelt")
