"""How good a plan is for some traffic. An expert's copies are taken to share its load evenly."""

from statistics import NormalDist

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import EMPTY, Ids, copies_of
from moescope_schema.balance import balance, gpu_loads

WOBBLE = 0.01  # of each expert's load: the least change that is taken for a real one
SIMULATED_LAYERS = 2048  # layers x steps


def layer_balances(counts: Grid, plan: Ids, gpus: int) -> Grid:
    """`[layers]`. Every layer must have traffic."""
    loads = _gpu_loads(counts, plan, gpus)
    return np.asarray(loads.mean(axis=1) / loads.max(axis=1))


def mean_balance(counts: Grid, plan: Ids, gpus: int) -> float:
    """Over the layers with traffic."""
    return balance(_gpu_loads(counts, plan, gpus)) or 0


def step_balance(counts: Grid, plan: Ids, gpus: int, picks: int) -> float:
    """The mean over single steps, each of so many picks drawn from `counts`. The draws are seeded."""
    loads = _gpu_loads(counts, plan, gpus)
    loads = loads[loads.any(axis=1)]
    shape = (-(-SIMULATED_LAYERS // len(loads)), len(loads))
    steps = np.random.default_rng(0).multinomial(picks, loads / loads.sum(axis=1, keepdims=True), shape)
    return float((picks / gpus / steps.max(axis=2)).mean())


def noise(counts: Grid, plan: Ids, gpus: int, *, with_sampling: bool) -> Grid:
    """`[layers]`: the balance that chance alone takes from a plan, and that a new one would seem to win."""
    copies = copies_of(plan, counts.shape[1])
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / totals / copies
    variances = (WOBBLE * shares) ** 2
    if with_sampling and (counts == counts.round()).all():  # others are rates, from a sample of unknown size
        variances += shares / copies / totals
    spread = np.sqrt(_by_gpu(variances, plan, gpus).mean(axis=1))
    unluckiest = NormalDist().inv_cdf((gpus - 0.375) / (gpus + 0.25))  # Blom's estimate of a normal maximum
    peak = _by_gpu(shares, plan, gpus).max(axis=1)
    return np.asarray((1 / peak - 1 / (peak + unluckiest * spread)) / gpus)


def _gpu_loads(counts: Grid, plan: Ids, gpus: int) -> Grid:
    return _by_gpu(counts / copies_of(plan, counts.shape[1]), plan, gpus)


def _by_gpu(by_copy: Grid, plan: Ids, gpus: int) -> Grid:
    """`[layers, gpus]` from `[layers, experts]`."""
    return gpu_loads(np.take_along_axis(by_copy, plan, axis=1) * (plan != EMPTY), gpus)
