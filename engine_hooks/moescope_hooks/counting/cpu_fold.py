"""The fold in NumPy: a few operations for a whole step. kernels.py gives the same totals on a GPU."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from moescope_hooks.counting import totals as layout
from moescope_hooks.counting.buckets import IGNORED
from moescope_hooks.counting.clock import END, START, Timing
from moescope_hooks.counting.run import Run, Tokens
from moescope_hooks.counting.totals import CPU, GATE_LIMIT, GATE_SCALE, NO_PICK, Reading, Shape, Totals

PICKS_PER_PASS = 2**15  # keeps the temporaries of a long prefill in cache
PICKS_PER_CELL_TO_PACK = 4  # with fewer, unpacking every cell costs more than packing saves

Mask = NDArray[np.bool_]
Gates = NDArray[np.float32]


def fold(
    shape: Shape,
    totals: Totals[Reading],
    placement: NDArray[np.int32],
    run: Run,
    tokens: Tokens,
    timing: Timing | None,
) -> None:
    rows, width = run.shape
    buckets = tokens.buckets(run.first_token, rows, CPU).numpy()
    (real,) = (buckets != IGNORED).nonzero()
    stats = totals.stats[run.rows]
    stats[:, layout.PADDING_TOKENS] += rows - len(real)
    if not len(real):
        return
    _add_step(stats, run, timing)
    stats[:, layout.TOKENS] += len(real)

    buckets = buckets[real]
    lowest, highest = buckets.min(), buckets.max()
    cells = _Cells(totals.cells[lowest : highest + 1], run.rows, len(real) * width)
    bucket_starts = np.repeat((buckets - lowest) * totals.cells[0].size, width) if highest > lowest else None
    layers_per_pass = max(1, PICKS_PER_PASS // (rows * width))
    for first in range(0, len(run.ids), layers_per_pass):
        ids, gates, dropped = (
            _stacked(held[first : first + layers_per_pass], dtype, run.shape, real)
            for held, dtype in zip((run.ids, run.gates, run.dropped), run.types, strict=True)
        )
        part = slice(run.first_row + first, run.first_row + first + len(ids))
        peak = 0.0 if gates is None else float(max(gates.max(), -gates.min()))  # NaN if any is
        suspect_gates = None if peak < GATE_LIMIT else gates
        experts, is_load = _audit(shape, totals.stats[part], placement[part], ids, suspect_gates, run.is_map)
        row = np.arange(part.start, part.stop)[:, None]
        cell = experts.reshape(len(ids), -1).astype(np.int64)
        cell += row * (layout.PLANES * shape.experts)
        if bucket_starts is not None:
            cell += bucket_starts
        cell = cell.reshape(ids.shape)
        if dropped is not None:
            cells.add(layout.DROPS, cell[dropped & is_load], 1)
            is_load = is_load & ~dropped
        cells.add_picks(_chosen(cell, is_load), None if gates is None else _chosen(gates, is_load), peak)
        if shape.slots:
            slots = ids.astype(np.int64) + row[..., None] * shape.slots
            np.add.at(totals.slot_counts.reshape(-1), _chosen(slots, is_load), 1)
    cells.unpack()


class _Cells:
    """Adds to `[buckets, layers, PLANES, experts]`, at flat indices into the first plane.

    Scattering is most of a fold. So a long step scatters once, with a pick's count in the high bits of an
    integer and its gate in the low ones, and takes the sums apart at the end.
    """

    def __init__(self, cells: Reading, rows: slice, picks_per_layer: int) -> None:
        self._cells = cells
        self._rows = rows
        self._experts = cells.shape[-1]
        is_long = picks_per_layer >= PICKS_PER_CELL_TO_PACK * len(cells) * self._experts
        self._packed = np.zeros(cells.shape, np.int64) if is_long else None
        self._gate_bits = 63 - picks_per_layer.bit_length()
        # A gate must fit 32 bits, and the sum of a whole layer's must fit its own, with their signs.
        self._packs_below = min(2**31, 2 ** (self._gate_bits - 1) // picks_per_layer) / GATE_SCALE

    def add(self, plane: int, cell: Reading, values: Reading | int) -> None:
        np.add.at(self._cells.reshape(-1)[plane * self._experts :], cell, values)

    def add_picks(self, cell: Reading, gates: Gates | None, peak: float) -> None:
        """No gate is larger in size than `peak`."""
        if gates is None:
            self.add(layout.PICKS, cell, 1)
        elif self._packed is not None and peak < self._packs_below:
            packed = (gates * np.float32(GATE_SCALE)).astype(np.int32).astype(np.int64)  # faster than at once
            packed += 1 << self._gate_bits
            torch.from_numpy(self._packed.reshape(-1)).scatter_add_(0, *map(torch.from_numpy, (cell, packed)))
        else:
            self.add(layout.PICKS, cell, 1)
            self.add(layout.GATE_SUM, cell, (gates * np.float32(GATE_SCALE)).astype(np.int64))

    def unpack(self) -> None:
        if self._packed is not None:
            packed = self._packed[:, self._rows, 0]
            counts = (
                packed + (1 << self._gate_bits - 1)
            ) >> self._gate_bits  # the gates' sum may be negative
            self._cells[:, self._rows, layout.PICKS] += counts
            self._cells[:, self._rows, layout.GATE_SUM] += packed - (counts << self._gate_bits)


def _stacked(held: list[Any], dtype: torch.dtype | None, shape: torch.Size, real: NDArray[np.intp]) -> Any:
    """`[layers, real tokens, width]` of what `CpuCounter.hold` made, or None."""
    if dtype is None:
        return None
    if isinstance(held[0], np.ndarray):
        array = np.array(held)
    else:
        stacked = torch.frombuffer(bytearray().join(held), dtype=dtype)
        array = (stacked.float() if dtype.is_floating_point else stacked).numpy().reshape(-1, *shape)
    return array if len(real) == shape[0] else array.take(real, axis=1)


def _chosen(values: NDArray[Any], mask: Mask | bool) -> NDArray[Any]:
    return values.reshape(-1) if mask is True else values[mask]


def _audit(
    shape: Shape,
    stats: Reading,  # [layers, STATS]
    placement: NDArray[np.int32],  # [layers, slots]
    ids: NDArray[Any],  # [layers, tokens, width], integers of any size
    suspect_gates: Gates | None,
    is_map: bool,
) -> tuple[NDArray[Any], Mask | bool]:
    """Counts what is wrong. Returns each pick's expert, and which picks are sound: True if all are."""

    def note(column: int, found: Mask) -> None:
        stats[:, column] += np.count_nonzero(found, axis=(1, 2))

    # Masking costs more than counting, and most steps need none.
    in_range: Mask | bool = True
    if int(ids.min()) < 0 or int(ids.max()) >= shape.ids:
        ids = ids.astype(np.int64, copy=False)
        in_range = ids.view(np.uint64) < shape.ids  # as unsigned, a negative id is huge
        note(layout.INVALID_IDS, (ids < NO_PICK) | (ids >= shape.ids + shape.shared_experts))
        if not is_map:
            skipped = ids == NO_PICK
            blank = skipped.all(axis=2, keepdims=True)  # engines mark padding this way
            note(layout.SKIPPED_PICKS, skipped & ~blank)
            note(layout.PADDING_TOKENS, blank)
            stats[:, layout.TOKENS] -= np.count_nonzero(blank, axis=(1, 2))
    if not is_map and (repeated := _repeated(ids, in_range)).any():
        note(layout.REPEATED_IDS, repeated & in_range)
    experts = ids
    sound = in_range
    if shape.slots:
        slots = np.where(in_range, ids, 0).reshape(len(ids), -1)
        experts = np.take_along_axis(placement, slots, axis=1).reshape(ids.shape)
        note(layout.INVALID_IDS, in_range & (experts == NO_PICK))
        sound = in_range & (experts != NO_PICK)
    if suspect_gates is not None:
        is_finite = np.abs(suspect_gates) < GATE_LIMIT
        note(layout.NON_FINITE_GATES, sound & ~is_finite)
        sound = sound & is_finite
    return experts, sound


def _repeated(ids: NDArray[Any], in_range: Mask | bool) -> Mask:
    """Like `ids`: whether an earlier pick of the same token has the same id."""
    narrow = ids if in_range is True else np.where(in_range, ids, NO_PICK)
    if narrow.itemsize > 2:
        narrow = narrow.astype(np.uint16)
    columns = narrow.reshape(-1, ids.shape[2]).T.copy()  # long rows of small numbers compare fastest
    repeated = np.zeros(columns.shape, bool)
    for distance in range(1, len(columns)):
        repeated[distance:] |= columns[distance:] == columns[:-distance]
    return repeated.T.reshape(ids.shape)


def _add_step(stats: Reading, run: Run, timing: Timing | None) -> None:
    lane = stats[:, layout.EAGER :]
    lane[:, layout.STEPS] += 1
    if not run.gates:
        stats[:, layout.UNGATED_STEPS] += 1
    if timing:
        stamps = timing.stamps.numpy()[run.rows]
        timed = (stamps[:, START] > 0) & (stamps[:, END] >= stamps[:, START])
        lane[:, layout.TIMED_STEPS] += timed
        lane[:, layout.TIME_NS] += (stamps[:, END] - stamps[:, START]) * timed
