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

Mask = NDArray[np.bool_]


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
    real = np.flatnonzero(buckets != IGNORED)
    stats = totals.stats[run.rows]
    stats[:, layout.PADDING_TOKENS] += rows - len(real)
    if not len(real):
        return
    _add_step(stats, run, timing)
    stats[:, layout.TOKENS] += len(real)

    bucket_cells = np.repeat(buckets[real] * totals.cells[0].size, width) if np.ptp(buckets[real]) else None
    cells = (
        totals.cells.reshape(-1) if bucket_cells is not None else totals.cells[buckets[real[0]]].reshape(-1)
    )
    layers_per_pass = max(1, PICKS_PER_PASS // (rows * width))
    for first in range(0, len(run.ids), layers_per_pass):
        ids, gates, dropped = (
            _stacked(held[first : first + layers_per_pass], dtype, run.shape, real)
            for held, dtype in zip((run.ids, run.gates, run.dropped), run.types, strict=True)
        )
        part = slice(run.first_row + first, run.first_row + first + len(ids))
        ids = ids.astype(np.int64, copy=False)
        experts, is_load = _audit(shape, totals.stats[part], placement[part], ids, gates, run.is_map)
        row = np.arange(part.start, part.stop)[:, None]
        cell = experts.reshape(len(ids), -1) + row * (layout.PLANES * shape.experts)
        if bucket_cells is not None:
            cell += bucket_cells
        cell = cell.reshape(ids.shape)
        if dropped is not None:
            np.add.at(cells[layout.DROPS * shape.experts :], cell[dropped & is_load], 1)
            is_load = is_load & ~dropped
        np.add.at(cells[layout.PICKS * shape.experts :], _chosen(cell, is_load), 1)
        if gates is not None:
            fixed_point = (_chosen(gates, is_load) * np.float32(GATE_SCALE)).astype(np.int64)
            np.add.at(cells[layout.GATE_SUM * shape.experts :], _chosen(cell, is_load), fixed_point)
        if shape.slots:
            np.add.at(totals.slot_counts.reshape(-1), _chosen(ids + row[..., None] * shape.slots, is_load), 1)


def _stacked(held: list[bytes], dtype: torch.dtype | None, shape: torch.Size, real: NDArray[np.intp]) -> Any:
    """`[layers, real tokens, width]`, or None."""
    if dtype is None:
        return None
    stacked = torch.frombuffer(bytearray().join(held), dtype=dtype)
    array = (stacked.float() if dtype.is_floating_point else stacked).numpy().reshape(-1, *shape)
    return array if len(real) == shape[0] else array.take(real, axis=1)


def _chosen(values: NDArray[Any], mask: Mask | bool) -> NDArray[Any]:
    return values.reshape(-1) if mask is True else values[mask]


def _audit(
    shape: Shape,
    stats: Reading,  # [layers, STATS]
    placement: NDArray[np.int32],  # [layers, slots]
    ids: Reading,  # [layers, tokens, width]
    gates: NDArray[np.float32] | None,
    is_map: bool,
) -> tuple[NDArray[Any], Mask | bool]:
    """Counts what is wrong. Returns each pick's expert, and which picks are sound: True if all are."""

    def note(column: int, found: Mask) -> None:
        stats[:, column] += np.count_nonzero(found, axis=(1, 2))

    # Masking costs more than counting, and most steps need none. As unsigned, a negative id is huge.
    in_range: Mask | bool = True
    if ids.view(np.uint64).max() >= shape.ids:
        in_range = ids.view(np.uint64) < shape.ids
        note(layout.INVALID_IDS, (ids < NO_PICK) | (ids >= shape.ids + shape.shared_experts))
        if not is_map:
            skipped = ids == NO_PICK
            blank = skipped.all(axis=2, keepdims=True)  # engines mark padding this way
            note(layout.SKIPPED_PICKS, skipped & ~blank)
            note(layout.PADDING_TOKENS, blank)
            stats[:, layout.TOKENS] -= np.count_nonzero(blank, axis=(1, 2))
    if not is_map and (repeated := _repeated(ids, in_range)).any():
        note(layout.REPEATED_IDS, repeated & in_range)
    experts: NDArray[Any] = ids
    sound = in_range
    if shape.slots:
        slots = np.where(in_range, ids, 0).reshape(len(ids), -1)
        experts = np.take_along_axis(placement, slots, axis=1).reshape(ids.shape)
        note(layout.INVALID_IDS, in_range & (experts == NO_PICK))
        sound = in_range & (experts != NO_PICK)
    if gates is not None and not np.abs(gates).max() < GATE_LIMIT:  # false too if any is NaN
        is_finite = np.abs(gates) < GATE_LIMIT
        note(layout.NON_FINITE_GATES, sound & ~is_finite)
        sound = sound & is_finite
    return experts, sound


def _repeated(ids: Reading, in_range: Mask | bool) -> Mask:
    """Like `ids`: whether an earlier pick of the same token has the same id."""
    narrow = (ids if in_range is True else np.where(in_range, ids, NO_PICK)).astype(np.uint16)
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
