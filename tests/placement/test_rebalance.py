"""Plans from the plan in force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moescope_collector.analysis.placement import advise, place, rebalance
from moescope_collector.analysis.placement.search import search
from moescope_collector.errors import UserError
from placement.problems import any_plan, assert_valid, problems, score, shifted, skewed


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


@pytest.mark.parametrize(("gpus", "spread"), [(72, 1.25), (144, 0.7)])
def test_the_default_layout_under_heavy_skew_gets_most_of_the_gain(gpus, spread):
    counts = np.random.default_rng(5).lognormal(12, spread, (6, 256)).round()
    planned = advise(counts, gpus, 288, current=np.tile(np.arange(288) % 256, (6, 1))).report.planned

    assert planned.after - planned.before > 0.93 * (planned.from_scratch - planned.before)


def test_hundreds_of_gpus_with_two_slots_each_get_most_of_the_gain():
    counts = skewed(15, 4, 384)
    planned = advise(shifted(counts, 0.3), 256, 512, current=place(counts, 256, 512)).report.planned

    assert planned.after - planned.before > 0.88 * (planned.from_scratch - planned.before)


def test_the_search_ends_once_no_further_move_can_pay(monkeypatch):
    counts, paths = skewed(16, 4, 384), []
    current = place(counts, 96, 480)
    monkeypatch.setattr(rebalance, "search", lambda *given: paths.append(search(*given)) or paths[-1])

    plan = place(shifted(counts, 0.3), 96, 480, current=current)

    assert max(path.moves.max() for path in paths) < 1.5 * (plan != current).sum(axis=1).max()
