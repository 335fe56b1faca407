"""The planner, as pure functions."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moescope_collector.analysis.history import History
from moescope_collector.analysis.placement import Costs, advise, place, sweep
from moescope_collector.errors import UserError
from moescope_schema.balance import balance, even_slot_loads, gpu_loads


def skewed(seed, layers=12, experts=64):
    return np.random.default_rng(seed).lognormal(13, 0.7, (layers, experts)).round()


def shifted(counts, spread, seed=0):
    return (counts * np.random.default_rng(seed).lognormal(0, spread, counts.shape)).round()


def score(counts, plan, gpus):
    return balance(gpu_loads(even_slot_loads(counts, plan), gpus))


def assert_valid(plan, counts, gpus, slots, nodes=1, groups=1):
    layers, experts = counts.shape
    assert plan.shape == (layers, slots)
    for row in plan:
        assert set(row) == set(range(experts))
        assert all(len(set(held)) == len(held) for held in row.reshape(gpus, -1))
        by_node = [set(held) for held in row.reshape(nodes, -1) // (experts // groups)]
        assert [len(held) for held in by_node] == [groups // nodes] * nodes


LOADS = {
    "skewed": lambda random, shape: random.lognormal(10, 1, shape).round(),
    "uniform": lambda random, shape: np.full(shape, 1000.0),
    "one huge": lambda random, shape: np.where(np.arange(shape[1]) == shape[1] // 2, 1e12, np.ones(shape)),
    "many zeros": lambda random, shape: random.integers(1, 10**6, shape) * (random.random(shape) < 0.2),
    "tiny": lambda random, shape: random.poisson(0.7, shape),
    "rates": lambda random, shape: random.random(shape) * 1e-12,
}


@st.composite
def problems(draw):
    """Counts, perhaps with dense layers, a geometry that is possible for them, and a source of chance."""
    nodes = draw(st.integers(1, 3))
    groups, gpus = nodes * draw(st.integers(1, 3)), nodes * draw(st.integers(1, 6))
    experts = groups * draw(st.integers(1, 10))
    per_gpu = draw(st.integers(-(-experts // gpus), experts // nodes))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    counts = LOADS[draw(st.sampled_from(list(LOADS)))](random, (4, experts)).astype(float)
    counts[: draw(st.integers(0, 2))] = 0
    counts[-1, 0] += counts[-1].max() == 0
    return counts, {"gpus": gpus, "slots": gpus * per_gpu, "nodes": nodes, "groups": groups}, random


def any_plan(random, layers, experts, slots):
    """With empty slots, experts twice on a GPU, and groups anywhere."""
    spare = random.integers(-1, experts, (layers, slots - experts))
    return random.permuted(np.hstack([np.tile(np.arange(experts), (layers, 1)), spare]), axis=1)


@settings(max_examples=150)
@given(problems())
def test_a_plan_is_valid_and_deterministic(problem):
    counts, geometry, _ = problem

    plan = place(counts, **geometry)

    assert_valid(plan, counts, **geometry)
    assert (place(counts.tolist(), **geometry) == plan).all()


@settings(max_examples=100)
@given(problems())
def test_the_same_load_twice_moves_nothing(problem):
    counts, geometry, _ = problem
    plan = place(counts, **geometry)

    advice = advise(counts, **geometry, current=plan)

    assert (advice.report.verdict, advice.report.moves) == ("do nothing", 0)
    assert (advice.plan == plan).all()


@settings(max_examples=100)
@given(problems())
def test_any_plan_in_force_becomes_valid(problem):
    counts, geometry, random = problem
    current = any_plan(random, *counts.shape, geometry["slots"])

    advice = advise(counts, **geometry, current=current)

    assert_valid(advice.plan, counts, **geometry)
    assert advice.report.moves == (advice.plan != current)[counts.any(axis=1)].sum()
    assert advice.report.planned.before == pytest.approx(score(counts, current, geometry["gpus"]))
    assert advice.report.planned.after == pytest.approx(score(counts, advice.plan, geometry["gpus"]))


@settings(max_examples=100)
@given(problems(), st.integers(0, 20))
def test_a_budget_holds_and_no_layer_gets_worse(problem, budget):
    counts, geometry, random = problem
    current = place(random.random(counts.shape), **geometry)

    plan = place(counts, **geometry, current=current, max_moves=budget)

    assert_valid(plan, counts, **geometry)
    assert (plan != current).sum() <= budget
    for layer in np.flatnonzero(counts.any(axis=1))[:, None]:
        after, before = (score(counts[layer], each[layer], geometry["gpus"]) for each in (plan, current))
        assert after >= before - 1e-6


def test_small_plans_are_close_to_the_best_there_is():
    counts = skewed(0, 40, 8)
    halves = [[*half, *set(range(8)) - set(half)] for half in itertools.combinations(range(8), 4)]
    best = np.mean([max(score(row[None], np.array([half]), 2) for half in halves) for row in counts])

    assert score(counts, place(counts, 2, 8), 2) > best - 0.003


@pytest.mark.parametrize(("gpus", "least"), [(8, 0.9995), (32, 0.998), (72, 0.993)])
def test_a_large_model_is_nearly_even(gpus, least):
    counts = skewed(0, 20, 256)

    assert score(counts, place(counts, gpus, 288), gpus) > least


def test_a_huge_expert_gets_a_copy_on_every_gpu():
    counts = np.array([[1e9] + [1] * 15])

    assert (place(counts, 8, 32).reshape(8, 4) == 0).sum(axis=1).tolist() == [1] * 8


def test_a_plan_stays_even_when_whole_groups_gain_traffic():
    counts, random = skewed(0, 20, 256), np.random.default_rng(0)
    later = counts * random.lognormal(0, 0.3, (20, 8)).repeat(32, axis=1)
    order = random.permutation(256)
    blind_to_groups = order[place(counts[:, order], 8, 288)]

    excess = [1 / score(later, plan, 8) - 1 for plan in (place(counts, 8, 288), blind_to_groups)]

    assert excess[0] < 0.75 * excess[1]


@pytest.mark.parametrize("gpus", [8, 24, 36, 72])
def test_one_percent_of_noise_is_not_worth_a_move(gpus):
    counts = skewed(1)
    plan = place(counts, gpus, 72)

    advice = advise(shifted(counts, 0.01), gpus, 72, current=plan)

    assert advice.report.verdict == "do nothing"
    assert (advice.plan == plan).all()


def test_a_small_sample_of_the_same_load_is_not_worth_a_move():
    counts = skewed(1)
    sample = np.random.default_rng(0).poisson(counts / counts.mean() * 50)

    assert advise(sample, 8, 72, current=place(counts, 8, 72)).report.verdict == "do nothing"


@pytest.mark.parametrize("geometry", [{"gpus": 8}, {"gpus": 72}, {"gpus": 32, "nodes": 4, "groups": 8}])
def test_a_change_of_traffic_takes_few_moves_and_then_no_more(geometry):
    counts = skewed(2, 12, 256)
    current, changed = place(counts, slots=288, **geometry), shifted(counts, 0.3)

    advice = advise(changed, slots=288, **geometry, current=current)

    balances = advice.report.planned
    assert advice.report.verdict == "rebalance"
    assert balances.after - balances.before > 0.85 * (balances.from_scratch - balances.before)
    assert advice.report.moves < 0.23 * current.size
    assert advise(changed, slots=288, **geometry, current=advice.plan).report.verdict == "do nothing"


def test_one_layer_that_changed_is_the_only_one_to_move():
    counts = skewed(3, 40)
    current, changed = place(counts, 8, 72), shifted(counts, 0.005)
    changed[7, counts[7].argmin()] = counts[7].max()

    assert np.flatnonzero((place(changed, 8, 72, current=current) != current).any(axis=1)).tolist() == [7]


def test_a_larger_budget_buys_more():
    counts = np.tile(skewed(4, 1), (12, 1))  # like layers, which a price alone cannot tell apart
    current = place(skewed(5, 1).repeat(12, axis=0), 8, 72)

    plans = [place(counts, 8, 72, current=current, max_moves=budget) for budget in (0, 10, 40, 100)]

    assert (np.diff([score(counts, plan, 8) for plan in plans]) > 0).all()
    assert "budget" in advise(counts, 8, 72, current=current, max_moves=0).report.reason


def test_an_expert_twice_on_a_gpu_is_no_reason_to_rebalance():
    counts, current = np.array([[2, 1, 1, 2]]) * 10**6, [[0, 0, 1, 2, 3, 3]]

    advice = advise(counts, 2, 6, current=current)

    assert (advice.report.verdict, advice.report.planned.after) == ("do nothing", 1)
    assert_valid(advice.plan, counts, 2, 6)
    with pytest.raises(UserError, match="It takes 2 to make the current plan valid"):
        place(counts, 2, 6, current=current, max_moves=1)


def test_groups_across_nodes_are_a_reason_to_rebalance():
    report = advise(np.ones((1, 4)), 2, 4, nodes=2, groups=2, current=[[0, 2, 1, 3]]).report

    assert (report.verdict, report.moves) == ("rebalance", 2)


def test_a_plan_is_scored_on_the_last_quarter_which_it_has_not_seen():
    spans = np.array([shifted(skewed(6), 0.1, seed) for seed in range(8)])

    advice = advise(spans, 8, 72)

    assert (advice.plan == place(spans[:6].sum(axis=0), 8, 72)).all()
    assert advice.report.later.after == pytest.approx(score(spans[6:].sum(axis=0), advice.plan, 8))
    assert advise(spans, 8, 72, hold_out=False).report.later is None


def test_a_gain_that_does_not_last_is_not_worth_a_move():
    usual = skewed(7)
    current = place(usual, 8, 72)

    advice = advise(shifted(usual, 0.3), 8, 72, current=current, later=usual)

    assert advice.report.verdict == "do nothing"
    assert (advice.plan == current).all()


def test_traffic_from_before_a_change_is_left_out():
    old, new = skewed(8), skewed(9)
    spans = np.array([shifted(old if span < 52 else new, 0.03, span) for span in range(64)])

    report = advise(spans, 8, 72, current=place(old, 8, 72)).report

    assert report.verdict == "rebalance"
    assert report.later.after > 0.97
    assert "routing changed" in report.notes[0]


def test_rows_are_numbered_as_the_model_numbers_its_layers():
    counts = skewed(10, 2, 8)

    advice = advise(History(np.zeros(1), np.array([1, 3]), counts[None]), 2, 10, layers=5)

    assert (advice.plan[[1, 3]] == place(counts, 2, 10)).all()
    assert advice.plan[[0, 2, 4]].tolist() == [[*range(8), 0, 1]] * 3


def test_small_steps_are_less_even_and_set_the_savings():
    counts, current = np.array([[3, 3, 1, 1]]) * 10**6, [[0, 1, 2, 3]]
    costs = {"top_k": 1, "moe_share": 0.5, "gpu_price": 2, "expert_mb": 10}

    large, small = (
        advise(counts, 2, 4, current=current, costs=Costs(tokens, **costs)).report for tokens in (10**8, 2)
    )

    assert (large.moves, large.bytes_to_move) == (2, 20 * 10**6)
    assert large.savings.gpu_hours_per_day == pytest.approx(2 * 24 * 0.5 / 3, rel=1e-3)
    assert large.savings.money_per_day == pytest.approx(16, rel=1e-3)
    assert small.per_step.after == pytest.approx(0.75, abs=0.02)  # half the time, both picks are on one GPU
    assert small.savings.gpu_hours_per_day < large.savings.gpu_hours_per_day / 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"slots": 3}, "For 3 on each GPU, give 12"),
        ({"slots": 1}, "1 slots cannot hold 8 experts"),
        ({"slots": 10}, "do not divide evenly over 4 GPUs. The next number of slots that fits is 12"),
        ({"slots": 36}, "would hold an expert twice"),
        ({"slots": 4096, "gpus": 1024}, "too many to plan"),
        ({"gpus": 0}, "number of gpus"),
        ({"gpus": 2.5}, "number of gpus"),
        ({"nodes": 3}, "4 GPUs do not divide evenly over 3 nodes"),
        ({"groups": 3}, "8 experts do not divide evenly into 3 groups"),
        ({"counts": [[1, -1]]}, "row 0, expert 1 has -1"),
        ({"counts": [[1, 1], [np.nan, 1]]}, "row 1, expert 0 has nan"),
        ({"counts": [[np.inf, 1]]}, "finite"),
        ({"counts": [[1, 1], [1]]}, "equal length"),
        ({"counts": [1, 1]}, "[layers, experts]"),
        ({"counts": np.zeros((2, 8))}, "all zero"),
        ({"current": [[*range(8)]]}, "another shape: 1 layers of 8 slots, where 2 layers of 8"),
        ({"current": [[*range(8)], [0]]}, "ragged"),
        ({"current": [[0.5] * 8] * 2}, "whole numbers"),
        ({"current": [[*range(1, 9)]] * 2}, "holds expert 8"),
        ({"current": [[*range(7), 0]] * 2}, "no slot for expert 7"),
        ({"current": [[*range(8)]] * 2, "max_moves": -1}, "negative"),
        ({"max_moves": 5}, "needs a current plan"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        place(**{"counts": np.ones((2, 8)), "gpus": 4, "slots": 8} | change)


def test_a_sweep_chooses_the_least_wasteful_size_that_fits():
    result = sweep(skewed(11), [4, 16, 32, 60], [0, 32], weights_gb=10, costs=Costs(expert_mb=100))

    sizes = {(size.gpus, size.slots): size for size in result.sizes}
    assert list(sizes) == [(4, 64), (4, 96), (16, 64), (16, 96), (32, 64), (32, 96), (60, 120)]
    assert [size.fits for size in result.sizes] == [False] * 2 + [True] * 5
    assert sizes[32, 96].planned > sizes[32, 64].planned
    assert result.best == sizes[16, 96]


def test_a_sweep_meets_a_need_with_the_fewest_gpus():
    result = sweep(skewed(11), [16, 24], [32], need=17)

    assert (result.replicas, result.best.gpus) == (1, 24)


def test_a_sweep_says_which_sizes_are_impossible():
    result = sweep(skewed(11), [16, 20, 24], [32], gpus_per_node=8, groups=8)

    assert [size.gpus for size in result.sizes] == [16, 24]
    assert "Left out for 20 GPUs: 20 GPUs do not divide evenly over 3 nodes" in result.notes[0]
    assert "over 3 nodes, so the plan for 24 GPUs is flat" in result.notes[1]
    with pytest.raises(UserError, match="too many for one sweep"):
        sweep(skewed(11), range(1, 100), [0])


@pytest.mark.parametrize(("groups", "cause"), [(8, "8 expert groups do not divide"), (1, "No expert groups")])
def test_groups_that_do_not_divide_over_the_nodes_are_planned_flat(groups, cause):
    counts = skewed(12)
    advice = advise(counts, 18, 72, nodes=9, groups=groups)

    assert (advice.plan == place(counts, 18, 72, groups=groups)).all()
    assert (advice.plan == place(counts, 18, 72, nodes=9, groups=groups)).all()
    assert advice.report.geometry.nodes == 1
    assert cause in advice.report.notes[0]
    assert advise(counts, 18, 72, nodes=9, groups=groups, current=advice.plan).report.moves == 0


def test_two_slots_on_a_gpu_are_as_even_as_the_busiest_copy_beside_the_idlest():
    counts = skewed(13, layers=40, experts=256)
    copies = np.ones_like(counts, int)
    for _ in range(32):
        copies[np.arange(40), (counts / copies).argmax(axis=1)] += 1
    ranked = np.sort((counts / copies).ravel().repeat(copies.ravel()).reshape(40, -1))

    assert score(counts, place(counts, 144, 288), 144) >= balance((ranked + ranked[:, ::-1])[:, :144]) - 1e-6


@pytest.mark.parametrize(("gpus", "spread"), [(72, 1.25), (144, 0.7)])
def test_the_default_layout_under_heavy_skew_gets_most_of_the_gain(gpus, spread):
    counts = np.random.default_rng(5).lognormal(12, spread, (6, 256)).round()
    planned = advise(counts, gpus, 288, current=np.tile(np.arange(288) % 256, (6, 1))).report.planned

    assert planned.after - planned.before > 0.93 * (planned.from_scratch - planned.before)
