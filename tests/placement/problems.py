"""Loads and geometries to plan for, and what a plan is checked by."""

import numpy as np
from hypothesis import strategies as st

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
