"""How a model's load is spread over its experts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    """One model over a range of time. Every layer has at least one pick."""

    layer_ids: NDArray[np.uint16]  # [layers]
    picks: NDArray[np.uint64]  # [layers, experts]
    gate_score: NDArray[np.float64]  # [layers, experts], NaN where unknown
    latency_us: NDArray[np.float64]  # [layers, experts], NaN where unknown
    latency_is_measured: bool = False  # for each expert; otherwise it is an estimate

    @cached_property
    def share(self) -> NDArray[np.float64]:
        """`[layers, experts]`: each expert's part of its own layer's picks."""
        return np.asarray(self.picks / self.picks.sum(axis=1, keepdims=True))

    @cached_property
    def ratio(self) -> NDArray[np.float64]:
        """`[layers, experts]`: picks over the mean of the layer, idle experts included."""
        return self.share * int(self.picks.shape[1])

    def hottest(self, limit: int) -> list[tuple[int, int]]:
        """(row, expert) of the highest ratios, idle experts aside. Ties go to the earlier cell."""
        order = np.argsort(-self.ratio, axis=None, kind="stable")[: min(limit, np.count_nonzero(self.picks))]
        return [divmod(int(cell), self.picks.shape[1]) for cell in order]
