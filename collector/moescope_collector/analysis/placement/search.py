"""A local search that relieves the busiest GPU of every row, one change at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import Geometry, Ids, copies_of, sum_by_expert

MAX_STEPS = 400
MAX_OFFERS = 12  # of the busiest GPU's slots, in one step
EFFORT = 0.5  # what any change costs, beside 1 for each slot that it is the first to move
TOLERANCE = 2e-6  # of the strain: less is rounding
# Of the aim. A very uneven start makes it pay to take a copy from a hot expert, but then the copies that are
# left fill their GPUs, and no single change undoes that.
THICKEST = 0.85
SWAP, COPY_OUT, COPY_IN = range(3)  # a copy takes the place of another expert's spare one


@dataclass(frozen=True, eq=False)
class Path:
    """Every plan on the way. A row that has stopped repeats its last."""

    start: Ids  # [rows, slots]
    balances: Grid  # [steps + 1, rows]
    moves: Ids  # [steps + 1, rows]
    edits: list[tuple[Ids, Ids, Ids]]  # for each step: rows, then two slots and their new experts for each

    def plan_after(self, steps: Ids) -> Ids:
        """`[rows, slots]`, each row after its own number of steps."""
        held = self.start.copy()
        for step, (rows, slots, experts) in enumerate(self.edits):
            is_taken = step < steps[rows]
            held[rows[is_taken, None], slots[is_taken]] = experts[is_taken]
        return held


def search(
    loads: Grid, start: Ids, geometry: Geometry, aim: Grid | float = 1, in_force: Ids | None = None
) -> Path:
    """Raises each row's balance towards its aim `[rows]`, sparing the slots that match `in_force`.

    `start` must be valid, and experts stay in their nodes.
    """
    held = start.copy()
    mean = loads.sum(axis=1) / geometry.gpus
    aims, peaks = mean / aim, np.zeros(len(held))
    balances, moves = [], []
    edits: list[tuple[Ids, Ids, Ids]] = []
    rows, failures = np.arange(len(held)), np.zeros(len(held), np.intp)
    stride = -(-geometry.per_gpu // MAX_OFFERS)
    while len(rows):
        is_moved = np.zeros(held.shape, bool) if in_force is None else held != in_force
        step = _Step(loads[rows], held[rows], geometry, aims[rows], np.inf if in_force is None else THICKEST)
        peaks[rows] = step.slot_gpu_loads.max(axis=1)
        balances.append(mean / peaks)
        moves.append(is_moved.sum(axis=1))
        if len(edits) == MAX_STEPS:
            break
        offers = step.busiest[:, len(edits) % stride :: stride]
        helps, slots, experts = step.best_change(offers, ~is_moved[rows] * np.float32(in_force is not None))
        held[rows[helps, None], slots[helps]] = experts[helps]
        edits.append((rows[helps], slots[helps], experts[helps]))
        failures[rows] = np.where(helps, 0, failures[rows] + 1)
        rows = rows[failures[rows] < stride]
    return Path(start, np.array(balances), np.array(moves), edits)


class _Step:
    """Weighs each change between a slot of the busiest GPU and another slot. Arrays are `[rows, slots]`.

    The measure is the strain: how far each GPU is above the aim, squared. The peak alone would not see that a
    change helps or hurts the other busy GPUs.
    """

    def __init__(self, loads: Grid, held: Ids, geometry: Geometry, aims: Grid, thickest: float) -> None:
        self.held, self.geometry, self.experts = held, geometry, loads.shape[1]
        self.row = np.arange(len(held))[:, None]
        self.copies = copies_of(held, self.experts)[self.row, held]
        self.whole = loads[self.row, held]
        self.share = self.whole / self.copies
        by_gpu = self.share.reshape(len(held), geometry.gpus, -1).sum(axis=2)
        self.slot_gpu_loads = by_gpu.repeat(geometry.per_gpu, axis=1)
        self.over = self.slot_gpu_loads - aims[:, None]
        self.thickest = thickest * aims[:, None]
        self.busiest = by_gpu.argmax(axis=1)[:, None] * geometry.per_gpu + np.arange(geometry.per_gpu)

    def best_change(self, offers: Ids, costs: NDArray[np.float32]) -> tuple[NDArray[np.bool_], Ids, Ids]:
        """Whether any helps `[rows]`, and the best one's slots and their new experts, each `[rows, 2]`."""
        rates = self._rates(offers, costs)  # [rows, kinds, offers, slots]
        by_row = rates.reshape(len(rates), -1)
        best = by_row.argmin(axis=1)
        kind, offer, other = np.unravel_index(best, rates.shape[1:])
        row = self.row[:, 0]
        slots = np.stack([offers[row, offer], other], axis=1)
        before = self.held[self.row, slots]
        stays = np.stack([kind == COPY_OUT, kind == COPY_IN], axis=1)
        helps = by_row[row, best] < -TOLERANCE * _strain(self.over[row, slots[:, 0]]) - 1e-12
        return helps, slots, np.where(stays, before, before[:, ::-1])

    def _rates(self, offers: Ids, costs: NDArray[np.float32]) -> NDArray[np.float32]:
        """The change in strain for each move spent."""
        thinner = self.whole / (self.copies + 1)
        thicker = self.whole / np.maximum(self.copies - 1, 1)
        strain = _strain(self.over)
        # What one copy more, or one fewer, does to the other GPUs that hold the slot's expert
        relief = self._over_copies(_strain(self.over - self.share + thinner) - strain)
        burdens = _strain(self.over - self.share + thicker) - strain
        is_spare = (self.copies > 1) & (thicker <= self.thickest)
        burden = np.where(is_spare, self._over_copies(burdens) - burdens, np.inf)

        values = (self.over - self.share, self.share, thinner, strain, relief, burden, costs)
        floats: list[NDArray[Any]] = [each.astype(np.float32) for each in values]
        rest, share, thinner, strain, relief, burden, cost = (each[:, None] for each in floats)
        my_rest, my_share, my_thinner, my_strain, my_relief, my_burden, my_cost = (
            each[self.row, offers][..., None] for each in floats
        )
        swap = _strain(my_rest + share) + _strain(rest + my_share) - my_strain - strain
        copy_out = _strain(rest + my_thinner) + (burden - strain) + my_relief
        copy_in = _strain(my_rest + thinner) + (my_burden - my_strain) + relief

        cannot_give, cannot_take = self._barred(offers)
        return np.stack(
            [
                np.where(cannot_give | cannot_take, np.inf, swap / (EFFORT + cost + my_cost)),
                np.where(cannot_give, np.inf, copy_out / (EFFORT + cost)),
                np.where(cannot_take, np.inf, copy_in / (EFFORT + my_cost)),
            ],
            axis=1,
        )

    def _over_copies(self, values: Grid) -> Grid:
        return np.asarray(sum_by_expert(self.held, values, self.experts)[self.row, self.held])

    def _barred(self, offers: Ids) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Where an expert would leave its node, or land on a GPU that holds it."""
        gpus, slots, per_gpu = self.geometry.gpus, self.geometry.slots, self.geometry.per_gpu
        node = np.arange(slots) * self.geometry.nodes // slots
        is_far = node != node[offers[:, :1]]
        has_offer = np.zeros((*offers.shape, gpus), bool)
        has_offer.put(
            np.flatnonzero(self.held[self.row, offers, None] == self.held[:, None]) // per_gpu, True
        )
        is_on_busiest = copies_of(self.held[self.row, self.busiest], self.experts)[self.row, self.held] > 0
        return has_offer.repeat(per_gpu, axis=2) | is_far[:, None], (is_on_busiest | is_far)[:, None]


def _strain(over: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.square(np.maximum(over, 0)))
