"""How a model's load is spread over its experts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    """One model over a range of time, as `moe_layer_load` defines it. Grids are `[layers, experts]`."""

    layer_ids: NDArray[np.uint16]  # [layers], each with at least one pick
    tokens: NDArray[np.uint64]
    share: NDArray[np.float64]
    ratio: NDArray[np.float64]
    gate_score: NDArray[np.float64]  # NaN where unknown
    latency_us: NDArray[np.float64]  # NaN where unknown
    latency_is_measured: bool = False  # for each expert; otherwise it is an estimate

    def hottest(self, limit: int) -> list[tuple[int, int]]:
        """(row, expert) of the highest ratios, idle experts aside. Ties go to the earlier cell."""
        order = np.argsort(-self.ratio, axis=None, kind="stable")[: min(limit, np.count_nonzero(self.tokens))]
        return [divmod(int(cell), self.tokens.shape[1]) for cell in order]
