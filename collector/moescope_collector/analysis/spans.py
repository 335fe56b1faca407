"""Joins and splits the spans of a history."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid, History, Span

DEFAULT_SPANS = 64  # enough to tell earlier from later, and noise from change


@dataclass(frozen=True, eq=False)
class Routing:
    """A history, and whose it is."""

    history: History
    model: str
    revision: str = ""
    notes: tuple[str, ...] = ()  # what was left out or assumed


def all_gates(gate_sums: NDArray[Any], gated: NDArray[Any], counts: NDArray[Any]) -> Grid:
    """The gate sums of all picks, from those of the `gated` ones. NaN where no pick has a weight."""
    scale: Grid = np.divide(counts, gated, out=np.where(counts > 0, np.nan, 0.0), where=gated > 0)
    scale *= gate_sums
    return scale


def joined(history: History, max_spans: int | None) -> History:
    """At most that many spans, each the sum of some neighbours. The grids may come in as any type."""
    if max_spans is None or len(history) <= max_spans:
        grids = (history.gate_sums, history.drops)
        return History(
            history.starts_s,
            history.layer_ids,
            np.asarray(history.counts, np.float64),
            *(None if grid is None else np.asarray(grid, np.float64) for grid in grids),
        )
    edges = np.arange(max_spans + 1) * len(history) // max_spans
    totals = [total(part(history, slice(edges[at], edges[at + 1]))) for at in range(max_spans)]
    return History(
        history.starts_s[edges[:-1]],
        history.layer_ids,
        **{
            name: np.array([getattr(span, name) for span in totals])
            for name in ("counts", "gate_sums", "drops")
            if getattr(history, name) is not None
        },
    )


def total(history: History) -> Span:
    counts, gate_sums = history.counts.sum(axis=0, dtype=np.float64), None
    if history.gate_sums is not None:
        known = ~np.isnan(history.gate_sums)
        sums = (
            grid.sum(axis=0, dtype=np.float64, where=known) for grid in (history.gate_sums, history.counts)
        )
        gate_sums = all_gates(next(sums), next(sums), counts)
    drops = None if history.drops is None else history.drops.sum(axis=0, dtype=np.float64)
    return Span(float(history.starts_s[0]), history.layer_ids, counts, gate_sums, drops)


def part(history: History, spans: slice | NDArray[Any]) -> History:
    grids = (None if grid is None else grid[spans] for grid in (history.gate_sums, history.drops))
    return History(history.starts_s[spans], history.layer_ids, history.counts[spans], *grids)


def earlier_and_later(history: History, share: float = 0.5) -> tuple[History, History] | None:
    """Cut where the earlier part has about that share of the picks. None unless two spans have traffic."""
    so_far = history.counts.sum(axis=(1, 2)).cumsum()
    cuts = np.flatnonzero((so_far > 0) & (so_far < so_far[-1]))
    if not len(cuts):
        return None
    cut = int(cuts[np.abs(so_far[cuts] - so_far[-1] * share).argmin()]) + 1
    return part(history, slice(cut)), part(history, slice(cut, None))
