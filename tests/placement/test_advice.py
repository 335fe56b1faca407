"""What a plan is scored on, what it saves, and bad input."""

import re

import numpy as np
import pytest

from moescope_collector.analysis.history import History
from moescope_collector.analysis.placement import Costs, advise, place
from moescope_collector.analysis.placement.serving import Serving, advise_replica
from moescope_collector.analysis.placement.traffic import as_history
from moescope_collector.errors import UserError
from placement.problems import score, shifted, skewed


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


@pytest.mark.parametrize(
    ("gpus", "slots", "asked"),
    [
        (3, None, "give the number of slots.* the fewest is 9"),
        (None, 8, "Give the number of GPUs that share"),
    ],
)
def test_only_the_part_of_the_size_that_is_missing_is_asked_for(gpus, slots, asked):
    unset = {"current": None, "from_scratch": False, "layers": None, "costs": Costs()}

    with pytest.raises(UserError, match=asked):
        advise_replica(as_history(skewed(0, 2, 8)), Serving(), gpus, slots, **unset)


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
