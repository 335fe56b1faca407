"""The layout of the running totals, which both folds add to and the sender reads.

Totals are int64 `[layers, 2 * experts + STATS]`. A row holds each expert's picks, then each expert's
gate sum, then the layer's statistics. They only grow: a window is the difference of two readings, so
nothing is reset under a running engine and a CUDA graph can keep one address.
"""

from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

STATS = 4
STEPS, UNGATED_STEPS, TIMED_STEPS, TIME_NS = range(STATS)

# Gate weights are summed in fixed point. Integer sums are the same in any order and on any device,
# and lose no precision as they grow.
GATE_SCALE = 2.0**24
# A pick whose weight is not below this (NaN and infinity included) comes from a broken row, and is not load.
GATE_LIMIT = 2.0**16

Reading = NDArray[np.int64]  # totals, copied to the host
Totals = TypeVar("Totals", torch.Tensor, Reading)


def new_totals(layers: int, experts: int, device: torch.device) -> torch.Tensor:
    # A tensor made in inference mode could not be updated outside it.
    with torch.inference_mode(False):
        return torch.zeros((layers, 2 * experts + STATS), dtype=torch.int64, device=device)


def split(totals: Totals) -> tuple[Totals, Totals, Totals]:
    """Views of the picks and gate sums, both `[layers, experts]`, and the statistics `[layers, STATS]`."""
    experts = (totals.shape[1] - STATS) // 2
    return totals[:, :experts], totals[:, experts:-STATS], totals[:, -STATS:]
