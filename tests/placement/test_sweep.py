"""The sweep over sizes."""

import pytest

from moescope_collector.analysis.placement import Costs, sweep
from moescope_collector.errors import UserError
from placement.problems import skewed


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
