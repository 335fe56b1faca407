"""Tells whether an array with no name holds counts, or the ids that each token picked."""

import numpy as np

from moescope_collector.errors import UserError
from moescope_collector.files.arrays.ids import LEAST_SPAN_TOKENS, SAMPLE_ROWS, has_repeats
from moescope_collector.files.checks import Array

MAX_TOP_K, USUAL_TOP_K = 32, 12  # a last axis longer than the first is taken for experts
USUAL_LAYERS, USUAL_EXPERTS = 128, 1024  # no model has more
LEAST_SAMPLE = 64  # values
SURE_REPEATS = 12  # where chance would give this many, it gives none once in 160,000 times


def holds_ids(array: Array, experts: int | None) -> bool:
    if experts is not None:
        return array.ndim in (2, 3) and array.shape[-1] < experts  # no token picks every expert
    if (is_ids := _could_be_ids(array) and _looks_like_ids(array)) is None:
        raise UserError(
            f"an array of shape {list(array.shape)} could hold counts or the ids that each token picked. "
            f"Give the number of experts per layer: --experts {array.shape[-1]} means counts, "
            "and more means ids."
        )
    return is_ids


def _looks_like_ids(array: Array) -> bool | None:
    """None if its values do not tell."""
    sample = array.reshape(len(array), -1, array.shape[-1])
    sample = sample[:: 1 + sample[..., 0].size // SAMPLE_ROWS].astype(np.float64)
    is_routed: Array = np.asarray((sample > 0).any(axis=2))
    if not (sample := sample[is_routed.any(axis=1)][:, is_routed.any(axis=0)]).size:
        return None
    width = sample.shape[2]
    if sample.size >= LEAST_SAMPLE and sample.min() > sample.max() / 4:  # ids start near 0
        return False
    # A token never picks an expert twice. Counts are as often equal within a window as between windows.
    if not has_repeats(sample.reshape(-1, width)).any():
        mixed = np.stack([np.roll(sample[..., pick], pick, axis=0) for pick in range(width)], axis=2)
        return True if has_repeats(mixed.reshape(-1, width)).sum() >= SURE_REPEATS else None
    # So these are counts, or a broken capture. An expert's counts stay near its own mean.
    is_steady = len(sample) > 3 and 0 < sample.var(axis=0).mean() < sample.var() / 4
    return False if is_steady or width > USUAL_TOP_K else None


def _could_be_ids(array: Array) -> bool:
    """False where the array's shape or values rule ids out."""
    if array.ndim not in (2, 3) or not array.size or array.shape[-1] > MAX_TOP_K:
        return False
    if array.ndim == 2 and len(array) <= USUAL_LAYERS:
        return False
    if not -1 <= array.min() <= array.max() < USUAL_EXPERTS:
        return False
    rows = array.reshape(-1, array.shape[-1])
    rows = rows[(rows > 0).any(axis=1)][:SAMPLE_ROWS].astype(np.float64)
    if not len(rows) or (rows % 1).any():
        return False
    is_tall = len(array) >= LEAST_SPAN_TOKENS and array.shape[-1] <= USUAL_TOP_K
    if not is_tall and has_repeats(rows).mean() > 0.5:  # a token seldom picks one expert twice
        return False
    # Every layer sees the same tokens, so its counts have the same sum. Ids do not, if they vary.
    first = array.reshape(-1, *array.shape[-2:])[0]
    first = np.sort(first[(first > 0).any(axis=1)], axis=1)
    sums = first.sum(axis=1, dtype=np.float64)
    return not (min(first.shape) >= 4 and (sums == sums[0]).all() and (first != first[0]).any())
