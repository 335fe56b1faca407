"""The layout of the running totals, which both folds add to and the sender reads.

Totals are one flat int64 array for each device. They only grow: a window is the difference of two readings,
so nothing is reset under a running engine and a CUDA graph can keep one address.
"""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

# The columns of `stats`. The first six are the audit's, in its order.
STATS = 18
TOKENS, PADDING_TOKENS, SKIPPED_PICKS, INVALID_IDS, NON_FINITE_GATES, REPEATED_IDS = range(6)
UNGATED_STEPS, PROBABILITY_TOKENS, BIAS_STEPS = range(6, 9)
# Then three lanes, since steps that run in different ways differ in size, and in how many of them are timed.
LANE = 3
EAGER, TIMED_GRAPH, UNTIMED_GRAPH = range(9, STATS, LANE)
STEPS, TIMED_STEPS, TIME_NS = range(LANE)
# The planes of `extras`. BIAS is the one thing that is overwritten rather than added to.
EXTRAS = 3
EXPERT_TIME_NS, PROBABILITY_SUM, BIAS = range(EXTRAS)
# The planes of `cells`.
PLANES = 3
PICKS, GATE_SUM, DROPS = range(PLANES)

# Gate weights are summed in fixed point. Integer sums are the same in any order and on any device,
# and lose no precision as they grow.
GATE_SCALE = 2.0**24
# A pick whose weight is not below this (NaN and infinity included) comes from a broken row, and is not load.
GATE_LIMIT = 2.0**16
NO_PICK = -1
CPU = torch.device("cpu")

Reading = NDArray[np.int64]  # the start of the totals, copied to the host
Array = TypeVar("Array", torch.Tensor, Reading)


@dataclass(frozen=True)
class Totals(Generic[Array]):
    """Views of the flat array. Buckets come last, so that a reading can stop after those in use."""

    stats: Array  # [layers, STATS]
    slot_counts: Array  # [layers, slots]
    extras: Array  # [layers, EXTRAS, experts]
    cells: Array  # [buckets, layers, PLANES, experts]


@dataclass(frozen=True)
class Shape:
    layers: int
    experts: int
    buckets: int
    shared_experts: int = 0
    slots: int = 0  # 0 if the ids are the experts' own

    @property
    def ids(self) -> int:
        """How many ids stand for routed experts. Those of shared experts follow."""
        return self.slots or self.experts

    def size(self, buckets: int) -> int:
        return self.layers * (STATS + self.slots + (EXTRAS + buckets * PLANES) * self.experts)

    def split(self, flat: Array) -> Totals[Array]:
        parts: list[Array] = []
        for row in ((STATS,), (self.slots,), (EXTRAS, self.experts)):
            size = self.layers * math.prod(row)
            parts.append(flat[:size].reshape(self.layers, *row))
            flat = flat[size:]
        return Totals(parts[0], parts[1], parts[2], flat.reshape(-1, self.layers, PLANES, self.experts))
