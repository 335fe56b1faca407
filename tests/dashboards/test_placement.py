"""The placement view, against the planner and NumPy."""

import time

import numpy as np
import pytest

from moescope_collector.analysis.placement import place
from moescope_schema.balance import balance, even_slot_loads, gpu_loads
from moescope_schema.window import Placement
from support import make_window


def score(counts, plan, gpus):
    return balance(gpu_loads(even_slot_loads(counts, np.array(plan)), gpus))


@pytest.fixture
def served(send, ask, name):
    """Sends a minute of each `(counts, plan)`, the last of which has just ended, and gives a way to ask."""

    def serve(gpus, *minutes):
        since = (int(time.time()) // 60 - len(minutes)) * 60
        for minute, (counts, plan) in enumerate(minutes):
            start_s = since + 60 * minute
            layer_ids = np.arange(len(counts), dtype=np.uint16)
            placed = () if plan is None else (Placement(start_s * 10**9, gpus, layer_ids, np.int32(plan)),)
            send(make_window(name, counts, ago_s=time.time() - start_s - 30, placements=placed))
        until = since + 60 * len(minutes) - 1
        return lambda panel: ask(f"placement/{panel}", model=name, since=since, until=until)

    return serve


@pytest.mark.parametrize(("gpus", "slots"), [(8, 72), (16, 64), (40, 80), (72, 72)])
def test_achievable_is_what_the_planner_reaches(served, gpus, slots):
    counts = np.random.default_rng(0).lognormal(10, 0.8, (6, 64)).round()
    default = np.tile(np.arange(slots) % 64, (6, 1))

    panel = served(gpus, (counts, default))

    now, planned = (score(counts, plan, gpus) for plan in (default, place(counts, gpus, slots)))
    [(achievable,)] = panel("achievable")
    assert achievable == pytest.approx(planned, abs=0.02)
    [(*size, shown_now, at_best, reading)] = panel("replicas")
    assert (size, shown_now, at_best) == (["", gpus, slots], pytest.approx(now), pytest.approx(achievable))
    assert "moescope plan" in reading
    assert np.mean([gain for _, gain in panel("layers")]) == pytest.approx(achievable - now)
    lines = {series: value for _, series, value in panel("history")}
    assert lines == pytest.approx({"balance": now, "achievable now": achievable})
    assert panel("rebalances") == panel("gain") == []


def test_a_plan_that_cannot_be_bettered_needs_spare_slots(served):
    [row] = served(2, ([[900, 10, 10, 10]], [[0, 1, 2, 3]]))("replicas")

    assert "moescope sweep" in row[-1]


@pytest.mark.parametrize(
    ("new", "moved", "reading"),
    [
        ([0, 2, -1, 1, 3, 0], 4, "Helped"),
        ([0, 1, 2, 3, -1, 3], 3, "Made it worse"),
        ([1, 0, 3, 2, 3, 3], 2, "No real change"),
    ],
)
def test_a_rebalance_is_judged_on_the_traffic_that_followed(served, new, moved, reading):
    old, even, skewed = [0, 1, 3, 2, 3, 3], [[100, 100, 100, 100]], np.array([[600, 300, 200, 30]])

    panel = served(2, (even, [[3, 2, 1, 0, 0, 0]]), (even, [old]), (skewed, [new]), (skewed, [new]))

    balances = [score(skewed, [plan], 2) for plan in (old, new)]
    assert [row[2:] for row in panel("rebalances")] == [(moved, *map(pytest.approx, balances), reading)]
    assert panel("gain") == [(pytest.approx(balances[1] - balances[0]),)]


def test_each_replica_is_judged_on_its_own_traffic(ask, fleet):
    counts = fleet.counts(since=fleet.replaced_s, replica=["a"])
    old, new = (score(counts, fleet.placement("a", at_s), 4) for at_s in (fleet.since, fleet.until))

    rows = {row[0]: row[1:] for row in ask("placement/rebalances")}

    assert rows["a"][:4] == (fleet.replaced_s, 32, pytest.approx(old), pytest.approx(new))
    assert "b" not in rows  # it was deployed again, with the same placement
    assert [row[0] for row in ask("placement/replicas", replica=["b"])] == ["b"]
