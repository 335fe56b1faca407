"""One model's routing over time, whether it came from a file or from the store."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Grid = NDArray[np.float64]

FIRST_DATE_S = 10**9  # 2001. Smaller times count from the start of a recording


@dataclass(frozen=True, eq=False)
class Span:
    """The routing of all ranks over one stretch of time. Each grid is `[layers, experts]`."""

    start_s: float
    layer_ids: NDArray[np.int64]  # [layers]
    counts: Grid
    gate_sums: Grid | None = None  # NaN where unknown
    drops: Grid | None = None


@dataclass(frozen=True, eq=False)
class History:
    """Spans in order of time. Each grid is `[spans, layers, experts]`."""

    starts_s: NDArray[np.float64]  # [spans]
    layer_ids: NDArray[np.int64]  # [layers]
    counts: Grid
    gate_sums: Grid | None = None  # NaN where unknown
    drops: Grid | None = None

    def __len__(self) -> int:
        return len(self.starts_s)

    def __getitem__(self, index: int) -> Span:
        grids = (None if grid is None else grid[index] for grid in (self.gate_sums, self.drops))
        return Span(float(self.starts_s[index]), self.layer_ids, self.counts[index], *grids)
