"""Which traffic to plan from, and which to score the plan on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from moescope_collector.analysis import divergence
from moescope_collector.analysis.history import Grid, History
from moescope_collector.analysis.placement.geometry import MAX_TOTAL_SLOTS, checked_counts
from moescope_collector.analysis.spans import earlier_and_later, part
from moescope_collector.errors import UserError

PLANNED_SHARE = 0.75  # of the picks
STALE = 3  # older traffic is left out once it is this many times as far from the latest as newer traffic is
HALVINGS = 4


@dataclass(frozen=True, eq=False)
class Traffic:
    """Each grid is `[layers, experts]`. Row i is the model's layer i, so dense layers are rows of zeros."""

    planned: Grid
    later: Grid | None = None
    notes: tuple[str, ...] = ()


def split_traffic(
    routing: Any, later: Any = None, *, hold_out: bool = True, layers: int | None = None
) -> Traffic:
    """`routing` and `later` are each a History, `[spans, layers, experts]` or `[layers, experts]`."""
    history, notes = as_history(routing), []
    scored = None if later is None else as_history(later)
    if scored is None and hold_out and (parts := _latest_steady(history)):
        if (kept := (parts[0].counts.sum() + parts[1].counts.sum()) / history.counts.sum()) < 0.999:
            notes.append(
                f"The routing changed within the range, so only its last {kept:.0%} of picks is used."
            )
        history, scored = parts
    planned = _by_layer(history, layers)
    if scored is None:
        return Traffic(planned)
    if scored.counts.shape[2] != planned.shape[1] or not np.array_equal(scored.layer_ids, history.layer_ids):
        shapes = [f"{len(each.layer_ids)} layers of {each.counts.shape[2]}" for each in (scored, history)]
        raise UserError(
            f"The later traffic has other layers or experts: {' experts, against '.join(shapes)}."
        )
    later_counts = _by_layer(scored, layers)
    if not (planned.any(axis=1) & later_counts.any(axis=1)).any():
        raise UserError("The earlier and the later traffic have no layer in common.")
    # A layer that only began to report in the later traffic still needs a plan.
    return Traffic(
        np.where(planned.any(axis=1, keepdims=True), planned, later_counts), later_counts, tuple(notes)
    )


def as_history(routing: Any) -> History:
    if isinstance(routing, History):
        return routing
    counts = checked_counts(routing, with_spans=True)
    counts = counts.reshape(-1, *counts.shape[-2:])
    return History(np.arange(len(counts), dtype=float), np.arange(counts.shape[1]), counts)


def _by_layer(history: History, layers: int | None) -> Grid:
    needed, experts = int(history.layer_ids.max()) + 1, history.counts.shape[2]
    if layers is not None and layers < needed:
        raise UserError(f"The model cannot have {layers} layers: the traffic goes up to layer {needed - 1}.")
    if (layers := layers or needed) * experts > MAX_TOTAL_SLOTS:
        raise UserError(
            f"{layers} layers of {experts} experts are too many to plan: the limit is {MAX_TOTAL_SLOTS:,}."
        )
    counts = np.zeros((layers, experts))
    counts[history.layer_ids] = history.counts.sum(axis=0)
    return checked_counts(counts)


def _latest_steady(history: History) -> tuple[History, History] | None:
    """Earlier and later parts of all of it, or of as much of its end as routes alike."""
    choices: list[tuple[History, History]] = []
    while len(choices) <= HALVINGS and (parts := earlier_and_later(history, PLANNED_SHARE)):
        choices.append(parts)
        so_far = history.counts.sum(axis=(1, 2)).cumsum()
        history = part(history, slice(max(1, int(so_far.searchsorted(so_far[-1] / 2))), None))
    if not choices:
        return None
    latest = _shares(choices[-1][1])
    distances = [np.square(_shares(earlier) - latest).sum() for earlier, _ in choices]
    return next(
        parts for parts, far in zip(choices, distances, strict=True) if far <= STALE * min(distances) + 1e-12
    )


def _shares(history: History) -> Grid:
    return divergence.shares(history.counts.sum(axis=0))
