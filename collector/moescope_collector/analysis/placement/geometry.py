"""The GPUs to plan for, and the checks on all that the planner is given."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid
from moescope_collector.errors import UserError

Ids = NDArray[np.intp]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

MAX_SLOTS = 2048
MAX_TOTAL_SLOTS = 2**17  # over all layers
MAX_NODES = 128
MAX_LOAD = 1e100  # so that sums stay finite
EMPTY = -1


@dataclass(frozen=True)
class Geometry:
    """`slots` counts one layer's slots on all GPUs together. With several nodes, each group stays in one."""

    gpus: int
    slots: int
    nodes: int = 1
    groups: int = 1

    @property
    def per_gpu(self) -> int:
        return self.slots // self.gpus

    def checked(self, layers: int, experts: int) -> "Geometry":
        """What can be planned: as in EPLB, it is flat if the groups do not divide over the nodes."""
        for name, value in vars(self).items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise UserError(f"The number of {name} must be a whole number from 1 up, not {value!r}.")
        possible = replace(self, nodes=1) if self.groups % self.nodes else self
        if problem := self._node_problem(experts) or possible._slot_problem(layers, experts):
            raise UserError(problem)
        return possible

    def flat_notes(self) -> list[str]:
        """Why the plan is flat although there are nodes, if it is."""
        if not self.groups % self.nodes:
            return []
        cause = f"{self.groups} expert groups do not divide evenly over {self.nodes} nodes"
        cause = cause if self.groups > 1 else f"No expert groups were given to keep within {self.nodes} nodes"
        return [f"{cause}, so the plan for {self.gpus} GPUs is flat, as EPLB's would be."]

    def _slot_problem(self, layers: int, experts: int) -> str | None:
        gpus, slots = self.gpus, self.slots
        if slots < experts:
            fix = f"For {slots} on each GPU, give {slots * gpus}." if slots * gpus >= experts else ""
            return (
                f"{slots} slots cannot hold {experts} experts. The slots are those of one layer on all GPUs "
                f"together: its experts, plus their redundant copies. {fix or self._nearest(experts)}"
            )
        if slots % gpus:
            return f"{slots} slots do not divide evenly over {gpus} GPUs. {self._nearest(slots)}"
        if slots > MAX_SLOTS or layers * slots > MAX_TOTAL_SLOTS:
            return (
                f"{layers} layers of {slots} slots are too many to plan. The limits are {MAX_SLOTS:,} slots "
                f"in a layer and {MAX_TOTAL_SLOTS:,} in all."
            )
        if self.per_gpu > experts // self.nodes:
            return (
                f"With {self.per_gpu} slots each, a GPU would hold an expert twice: it has only "
                f"{experts // self.nodes} experts to choose from."
            )
        return None

    def _nearest(self, slots: int) -> str:
        return f"The next number of slots that fits is {slots_for(slots, self.gpus)}."

    def _node_problem(self, experts: int) -> str | None:
        if self.nodes > MAX_NODES:
            return f"{self.nodes} nodes are too many to plan. The limit is {MAX_NODES}."
        if self.gpus % self.nodes:
            return f"{self.gpus} GPUs do not divide evenly over {self.nodes} nodes."
        if experts % self.groups:
            return f"{experts} experts do not divide evenly into {self.groups} groups."
        return None


def slots_for(least: int, gpus: int) -> int:
    """Rounded up, so that every GPU has as many."""
    return -(-least // gpus) * gpus


def checked_counts(counts: Any, *, with_spans: bool = False) -> Grid:
    """`[layers, experts]`, or if allowed `[spans, layers, experts]`, from anything that NumPy can read."""
    try:
        grid = np.asarray(counts, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise UserError("The counts must be numbers, in rows of equal length.") from None
    if grid.ndim not in (2, 2 + with_spans) or not grid.size:
        raise UserError(f"The counts must have the shape [layers, experts], not {list(grid.shape)}.")
    if not (grid.min() >= 0 and grid.max() <= MAX_LOAD):
        *_, row, expert = cell = tuple(np.argwhere(~(grid <= MAX_LOAD) | (grid < 0))[0])
        raise UserError(
            f"Counts must be finite and not negative, but row {row}, expert {expert} has {grid[cell]}."
        )
    if not grid.any():
        raise UserError("The counts are all zero, so there is no traffic to plan for.")
    return grid


def as_plan(plan: Any) -> Ids:
    """`[layers, slots]`, from anything that NumPy can read."""
    try:
        held = np.asarray(plan)
    except ValueError:
        raise UserError("The current plan is ragged: its rows differ in length.") from None
    is_whole = held.dtype.kind in "iuf" and (held == held.round()).all() and (np.abs(held) < 2**31).all()
    if held.ndim != 2 or not held.size or not is_whole:
        raise UserError("The current plan must be whole numbers, in a row of slots for each layer.")
    return held.astype(np.intp)


def checked_plan(plan: Any, counts: Grid, geometry: Geometry) -> Ids:
    """A plan in force may have empty slots, and an expert twice on a GPU."""
    held, (layers, experts) = as_plan(plan), counts.shape
    if held.shape != (layers, geometry.slots):
        raise UserError(
            f"The current plan has another shape: {len(held)} layers of {held.shape[1]} slots, where "
            f"{layers} layers of {geometry.slots} slots are being planned."
        )
    if held.min() < EMPTY or held.max() >= experts:
        stray = held.min() if held.min() < EMPTY else held.max()
        raise UserError(f"The current plan holds expert {stray}, but the counts have {experts} experts.")
    if not (copies := copies_of(held, experts)).all():
        row, expert = np.argwhere(copies == 0)[0]
        raise UserError(
            f"The current plan has no slot for expert {expert} in row {row}, of the {experts} in the counts."
        )
    return held


def copies_of(held: Ids, experts: int) -> Ids:
    """`[rows, experts]` from `[rows, slots]`."""
    return sum_by_expert(held, held != EMPTY, experts).astype(np.intp)


def sum_by_expert(held: Ids, values: NDArray[Any], experts: int) -> Grid:
    """`[rows, experts]` from a value for each slot."""
    cells = np.maximum(held, 0) + np.arange(len(held))[:, None] * experts
    return np.bincount(cells.ravel(), values.ravel(), len(held) * experts).reshape(-1, experts).astype(float)
