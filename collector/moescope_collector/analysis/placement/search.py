"""A local search that relieves the busiest GPU of every row, one change at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import EMPTY, Floats, Geometry, Ids, Mask

MAX_STEPS = 400
PATIENCE = 8  # steps that do not lower the peak, beside one for each GPU
MAX_OFFERS = 12  # of the busiest GPU's slots, in one step
MAX_PAIRS = 2**16  # of slots that are weighed at once, so that the arrays stay in the cache
EFFORT = 0.5  # what any change costs, beside 1 for each slot that it is the first to move
TOLERANCE = 2e-6  # of the strain: less is rounding
# Of the aim. A very uneven start makes it pay to take a copy from a hot expert, but then the copies that are
# left fill their GPUs, and no single change undoes that.
THICKEST = 0.85
SWAP, COPY_OUT, COPY_IN = range(3)  # a copy takes the place of another expert's spare one


@dataclass(frozen=True, eq=False)
class Path:
    """Every plan on the way. A row that has stopped repeats its last figures."""

    start: Ids  # [rows, slots]
    balances: Grid  # [steps, rows], before each step
    moves: Ids  # [steps, rows]
    edits: list[tuple[int, Ids, Ids, Ids]]  # a step, some rows, then two slots and their new experts for each

    def plan_after(self, steps: Ids) -> Ids:
        """`[rows, slots]`, each row after its own number of steps."""
        held = self.start.copy()
        for step, rows, slots, experts in self.edits:
            is_taken = step < steps[rows]
            held[rows[is_taken, None], slots[is_taken]] = experts[is_taken]
        return held


def search(
    loads: Grid,
    start: Ids,
    geometry: Geometry,
    aim: Grid | float = 1,
    in_force: Ids | None = None,
    can_pay: Callable[[Grid, Ids], Mask] | None = None,
) -> Path:
    """Raises each row's balance towards its aim `[rows]`, sparing the slots that match `in_force`.

    `start` must be valid, and experts stay in their nodes. `can_pay` is shown the balances and moves after
    every step, and says which rows are worth going on with.
    """
    held, rows = start.copy(), np.arange(len(start))
    mean, peaks = loads.sum(axis=1) / geometry.gpus, np.zeros(len(held))
    aims, thickest = mean / aim, np.inf if in_force is None else THICKEST
    lowest, last_gain, last_change = np.full(len(held), np.inf), np.zeros_like(rows), np.zeros_like(rows)
    moved, balances, moves, edits = np.zeros_like(rows), [], [], []
    stride = -(-geometry.per_gpu // MAX_OFFERS)
    at_once = max(1, MAX_PAIRS * stride // (geometry.per_gpu * geometry.slots))
    for turn in range(MAX_STEPS):
        is_moved = np.ones(held.shape, bool) if in_force is None else held != in_force
        for some in np.array_split(rows, -(-len(rows) // at_once)):
            step = _Step(loads[some], held[some], geometry, aims[some], thickest)
            offers = step.busiest[:, turn % stride :: stride]
            helps, slots, experts = step.best_change(offers, ~is_moved[some])
            peaks[some], changed = step.peaks, some[helps]
            held[changed[:, None], slots[helps]], last_change[changed] = experts[helps], turn + 1
            edits.append((turn, changed, slots[helps], experts[helps]))
        balances.append(mean / peaks)
        moved[rows] = np.count_nonzero(is_moved[rows], axis=1)
        moves.append(moved.copy())

        last_gain[peaks < lowest], lowest = turn, np.minimum(peaks, lowest)
        # Changes of copies can go round in a circle. Each GPU may share the peak, and need a turn of its own.
        goes_on = (turn - last_gain < stride * (geometry.gpus + PATIENCE)) & (turn + 1 - last_change < stride)
        if can_pay:
            goes_on &= can_pay(balances[-1], moves[-1])
        if not len(rows := rows[goes_on[rows]]):
            break
    return Path(start, np.array(balances), np.array(moves), edits)


class _Step:
    """Weighs each change between a slot of the busiest GPU and another slot. Arrays are `[rows, slots]`.

    The measure is the strain: how far each GPU is above the aim, squared. The peak alone would not see that a
    change helps or hurts the other busy GPUs.
    """

    def __init__(self, loads: Grid, held: Ids, geometry: Geometry, aims: Grid, thickest: float) -> None:
        self.held, self.geometry, self.row = held, geometry, np.arange(len(held))[:, None]
        self.cells = held + self.row * loads.shape[1]  # each slot's expert, in a flat `[rows, experts]`
        copies = np.bincount(self.cells.ravel(), minlength=loads.size).reshape(loads.shape)
        shares = loads / copies
        by_gpu = np.einsum("rgs->rg", shares.take(self.cells).reshape(len(held), geometry.gpus, -1))
        self.peaks = by_gpu.max(axis=1)
        self.busiest = by_gpu.argmax(axis=1)[:, None] * geometry.per_gpu + np.arange(geometry.per_gpu)
        self.over = (by_gpu - aims[:, None]).astype(np.float32).repeat(geometry.per_gpu, axis=1)

        # The load of each of the expert's copies: as it is, with one copy more, and with one fewer
        thicker = loads / np.maximum(copies - 1, 1)
        self.share, self.thinner, self.thicker = (
            each.astype(np.float32).take(self.cells) for each in (shares, loads / (copies + 1), thicker)
        )
        self.is_spare = ((copies > 1) & (thicker <= thickest * aims[:, None])).take(self.cells)

    def best_change(self, offers: Ids, is_unmoved: Mask) -> tuple[Mask, Ids, Ids]:
        """Whether any helps `[rows]`, and the best one's slots and their new experts, each `[rows, 2]`."""
        rates = self._rates(offers, is_unmoved.astype(np.float32))  # [rows, kinds, offers, slots]
        by_row = rates.reshape(len(rates), -1)
        best = by_row.argmin(axis=1)
        kind, offer, other = np.unravel_index(best, rates.shape[1:])
        row = self.row[:, 0]
        slots = np.stack([offers[row, offer], other], axis=1)
        before = self.held[self.row, slots]
        stays = np.stack([kind == COPY_OUT, kind == COPY_IN], axis=1)
        helps = by_row[row, best] < -TOLERANCE * _strain(self.over[row, slots[:, 0]]) - 1e-12
        return helps, slots, np.where(stays, before, before[:, ::-1])

    def _rates(self, offers: Ids, costs: Floats) -> Floats:
        """The change in strain for each move spent."""
        rest, strain = self.over - self.share, _strain(self.over)
        # What one copy more, or one fewer, does to the other GPUs that hold the slot's expert
        relief = self._over_copies(_strain(rest + self.thinner) - strain)
        burdens = _strain(rest + self.thicker) - strain
        burden = np.where(self.is_spare, self._over_copies(burdens) - burdens, np.inf)

        values = (rest, self.share, self.thinner, strain, relief, burden, costs)
        rest, share, thinner, strain, relief, burden, cost = (each[:, None] for each in values)
        my_rest, my_share, my_thinner, my_strain, my_relief, my_burden, my_cost = (
            each[self.row, offers][..., None] for each in values
        )
        rates = np.empty((len(offers), 3, offers.shape[1], self.geometry.slots), np.float32)
        swap = _strain(my_rest + share) + _strain(rest + my_share) - my_strain - strain
        np.divide(swap, EFFORT + cost + my_cost, out=rates[:, SWAP])
        copy_out = _strain(rest + my_thinner) + (burden - strain) + my_relief
        np.divide(copy_out, EFFORT + cost, out=rates[:, COPY_OUT])
        copy_in = _strain(my_rest + thinner) + (my_burden - my_strain) + relief
        np.divide(copy_in, EFFORT + my_cost, out=rates[:, COPY_IN])
        self._bar(rates, offers)
        return rates

    def _over_copies(self, values: Floats) -> Floats:
        sums = np.bincount(self.cells.ravel(), values.ravel()).astype(np.float32)
        return np.asarray(sums.take(self.cells))

    def _bar(self, rates: Floats, offers: Ids) -> None:
        """Rules out the changes by which an expert would land on a GPU that holds it, or leave its node."""
        slots, per_gpu, nodes = self.geometry.slots, self.geometry.per_gpu, self.geometry.nodes
        on_busiest = np.full(self.cells.max() + 1, EMPTY)  # each expert's slot there
        on_busiest[self.cells[self.row, self.busiest]] = self.busiest
        row, slot = np.nonzero((twins := on_busiest.take(self.cells)) != EMPTY)
        rates[row, SWAP, :, slot] = rates[row, COPY_IN, :, slot] = np.inf

        twin, offer = np.nonzero(offers[row] == twins[row, slot, None])
        by_gpu = rates.reshape(*rates.shape[:3], -1, per_gpu)
        by_gpu[row[twin], SWAP : COPY_OUT + 1, offer, slot[twin] // per_gpu] = np.inf

        row, far_node = np.nonzero(np.arange(nodes) != offers[:, :1] * nodes // slots)
        rates.reshape(len(rates), -1, nodes, slots // nodes)[row, :, far_node] = np.inf


def _strain(over: Floats) -> Floats:
    positive = np.maximum(over, 0)
    return np.square(positive, out=positive)
