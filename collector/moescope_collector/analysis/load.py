"""How a model's load is spread over its experts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid, Span


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    """One model over a range of time, as `moe_layer_load` defines it. Grids are `[layers, experts]`."""

    layer_ids: NDArray[np.integer[Any]]  # [layers], each with at least one pick
    tokens: NDArray[Any]
    share: NDArray[np.float64]
    ratio: NDArray[np.float64]
    gate_score: NDArray[np.float64]  # NaN where unknown
    latency_us: NDArray[np.float64]  # NaN where unknown
    latency_is_measured: bool = False  # for each expert; otherwise it is an estimate

    def hottest(self, limit: int) -> list[tuple[int, int]]:
        """(row, expert) of the highest ratios, idle experts aside. Ties go to the earlier cell."""
        order = np.argsort(-self.ratio, axis=None, kind="stable")[: min(limit, np.count_nonzero(self.tokens))]
        return [divmod(int(cell), self.tokens.shape[1]) for cell in order]

    @classmethod
    def of(cls, span: Span, latency_us: Grid | None = None, is_measured: bool = False) -> Self:
        """From counts that did not come through that view. A file's may be fractions."""
        has_picks = span.counts.any(axis=1)
        tokens = span.counts[has_picks]
        share, unknown = tokens / tokens.sum(axis=1, keepdims=True), np.full(tokens.shape, np.nan)
        gate_sums = unknown if span.gate_sums is None else span.gate_sums[has_picks]
        return cls(
            span.layer_ids[has_picks],
            tokens if (tokens % 1).any() else tokens.astype(np.uint64),
            share,
            share * tokens.shape[1],
            gate_sums / np.where(tokens > 0, tokens, np.nan),
            unknown if latency_us is None else latency_us[has_picks],
            is_measured,
        )
