"""Plans from scratch."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from moescope_collector.analysis.placement import advise, place
from moescope_schema.balance import balance
from placement.problems import assert_valid, problems, score, skewed


@settings(max_examples=150)
@given(problems())
def test_a_plan_is_valid_and_deterministic(problem):
    counts, geometry, _ = problem

    plan = place(counts, **geometry)

    assert_valid(plan, counts, **geometry)
    assert (place(counts.tolist(), **geometry) == plan).all()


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


def test_with_no_spare_slots_a_plan_is_near_the_bound_that_the_hottest_expert_sets():
    counts = skewed(14, 40, 256)
    ranked = np.sort(counts / counts.sum(axis=1, keepdims=True) * 32)  # in fair loads of a GPU
    least_peaks = np.maximum(1, ranked[:, -1] + ranked[:, :7].sum(axis=1))

    assert 0 <= (1 / least_peaks).mean() - score(counts, place(counts, 32, 256), 32) < 0.005
