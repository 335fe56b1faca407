"""The views that answer the usual questions."""

import time

import numpy as np
import pytest

from moescope_schema.balance import balance, even_slot_loads, gpu_loads
from moescope_schema.window import Bucket, Placement, Source
from support import make_window

NOW = "toUnixTimestamp(now())"


@pytest.fixture
def ask(collector, name):
    """Rows of a view that takes a model and a range."""

    def ask(columns, view):
        collector.http.get("/api/routing")  # which waits for the rollups
        source = f"{view}(model = '{name}', since = {NOW} - 3600, until = {NOW})"
        return [tuple(row.values()) for row in collector.rows(f"SELECT {columns} FROM {source} ORDER BY ALL")]

    return ask


def placement(experts, gpus, ago_s):
    layer_ids = np.arange(len(experts), dtype=np.uint16)
    return (Placement(time.time_ns() - ago_s * 10**9, gpus, layer_ids, np.array(experts, np.int32)),)


def test_hot_and_cold_experts(collector, name, ask):
    drops = np.array([[[5, 0, 0, 0]]], np.uint64)
    collector.send(
        make_window(name, [[6, 2, 0, 0]], drops=drops), make_window(name, [[0, 0, 0, 2]], gate=np.nan)
    )
    assert ask("expert_idx, tokens, share, ratio, dropped, gate_score, latency_us", "moe_expert_load") == [
        (0, 6, 0.6, 2.4, 5, 0.25, 37.5),
        (1, 2, 0.2, 0.8, 0, 0.25, 12.5),
        (2, 0, 0, 0, 0, None, 0),
        (3, 2, 0.2, 0.8, 0, None, 50),
    ]


def test_revisions_and_shapes_have_rows_of_their_own(collector, name, ask):
    collector.send(
        make_window(name, [[1, 1]]),
        make_window(name, [[1, 1, 1]]),
        make_window(name, [[4, 4]], source=Source(name, 0, 1, revision="v2")),
    )
    assert ask("revision, experts, tokens", "moe_layer_load") == [
        ("", 2, [1, 1]),
        ("", 3, [1] * 3),
        ("v2", 2, [4, 4]),
    ]


@pytest.mark.parametrize("counts", [[[100, 200], [100, 200]], [[100, 200], [200, 100]]])
def test_balance_is_taken_layer_by_layer(collector, name, ask, counts):
    collector.send(make_window(name, counts, placements=placement([[0, 1]] * 2, 2, ago_s=60)))
    assert ask("avg(balance)", "moe_balance") == [(0.75,)]


def test_each_window_is_judged_under_the_placement_then_in_force(collector, name, ask):
    counts = [[30, 30, 10, 10]]
    collector.send(
        make_window(name, counts, ago_s=900),  # under no known placement
        make_window(name, counts, ago_s=300, placements=placement([[0, 1, 2, 3]], 2, ago_s=600)),
        make_window(name, counts, placements=placement([[0, 2, 1, 3]], 2, ago_s=100)),
    )
    assert [row[1:] for row in ask("minute, gpu, tokens", "moe_gpu_load")] == [
        (0, 60),
        (1, 20),
        (0, 40),
        (1, 40),
    ]


def test_slots_are_read_under_the_placement_of_their_day_and_time(collector, name):
    def window(picks, ago_s, **placed):
        return make_window(
            name, [[picks, 0]], slot_counts=np.array([[picks, 0]], np.uint64), ago_s=ago_s, **placed
        )

    day_s = 86_400
    first = window(2, 3 * day_s, placements=placement([[0, 1]], 2, ago_s=4 * day_s))
    second = window(4, 0, placements=placement([[1, 0]], 2, ago_s=100))
    collector.send(window(1, 5 * day_s), first, window(3, 200), second)
    collector.send(first, second)
    rows = collector.rows(
        f"SELECT token_count, expert_idx FROM moe_slot_load WHERE model = '{name}' ORDER BY ALL"
    )
    assert [tuple(row.values()) for row in rows] == [(1, None), (2, 0), (3, 0), (4, 1)]
    plan = collector.rows(f"EXPLAIN indexes = 1 SELECT * FROM moe_slot_load WHERE model = '{name}'")
    lines = "".join(row["explain"] for row in plan).split("ReadFromMergeTree")[1:]
    assert [f"model in ['{name}'" in read for read in lines] == [True] * 3


def test_sql_and_the_hooks_agree_on_balance(collector, name, ask):
    random = np.random.default_rng(0)
    counts = random.integers(0, 1000, (3, 8))
    experts = np.array([random.permutation([*range(8), 0, 0, 5, -1]) for _ in counts])
    collector.send(make_window(name, counts, placements=placement(experts, 4, ago_s=60)))
    expected = balance(gpu_loads(even_slot_loads(counts, experts), 4))
    assert ask("avg(balance), max(is_measured)", "moe_balance") == [(pytest.approx(expected), False)]


def test_measured_slots_beat_the_even_split(collector, name, ask):
    slot_counts = np.array([[950, 0, 50, 0]], np.uint64)
    placed = placement([[0, 1, 0, 2]], 2, ago_s=60)
    collector.send(make_window(name, [[1000, 0, 0]], slot_counts=slot_counts, placements=placed))
    assert ask("gpu, tokens, is_measured", "moe_gpu_load") == [(0, 950, True), (1, 50, True)]


def test_tenants_requests_and_latency(collector, name, select):
    buckets = (Bucket("decode", "acme"), Bucket("decode", "acme", "r7"), Bucket("prefill", "zeta"))
    counts = [[[4, 0], [0, 4]], [[0, 1], [1, 0]], [[9, 0], [9, 0]]]
    window = make_window(name, counts, buckets=buckets, steps=3)
    collector.send(window, window, make_window(name, [[1, 0], [1, 0]], layer_us=500))
    assert select("tenant, sum(picks), max(sampled_requests)", "moe_tenants") == [
        ("", 2, 0),
        ("acme", 10, 1),
        ("zeta", 18, 0),
    ]
    path = select("layer_idx, expert_idx, tokens, gate", "moe_request_path", "request_id = 'r7'")
    assert path == [(0, 1, 1, 0.25), (1, 0, 1, 0.25)]
    assert select("layer_idx, sum(latency_us * steps) / sum(steps)", "moe_layer_latency") == [
        (0, 200),
        (1, 200),
    ]


def test_a_placement_is_for_its_own_revision(collector, name, ask):
    new = Source(name, 0, 1, revision="v2")
    collector.send(
        make_window(name, [[3, 1]], placements=placement([[0, 1]], 2, ago_s=int(time.time()))),
        make_window(name, [[3, 1]], source=new, placements=placement([[1, 0]], 2, ago_s=60)),
    )
    assert ask("revision, busiest_gpu", "moe_balance") == [("", 0), ("v2", 1)]


def test_whether_all_ranks_reported(collector, name, select):
    ages_s = {"east": [5, 0], "north": [900, 0], "west": [None, 0]}
    for replica, ages in ages_s.items():
        for rank, ago_s in enumerate(ages):
            source = Source(name, rank, ord(replica[0]) + rank, "", replica, rank, ranks=2)
            if ago_s is not None:
                collector.send(make_window(name, [[1]], source=source, ago_s=ago_s))
    view = f"moe_replica_health(since = {NOW} - 3600, until = {NOW})"
    assert select("replica, is_complete, reporting", view) == [
        ("east", True, [0, 1]),
        ("north", False, [1]),
        ("west", False, [1]),
    ]
