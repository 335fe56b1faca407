"""Counts the experts that each token picked, as vLLM and SGLang return them: `[tokens, layers, top_k]`."""

from itertools import pairwise

import numpy as np

from moescope_collector.analysis.history import History
from moescope_collector.errors import UserError
from moescope_collector.files import checks
from moescope_collector.files.checks import Array, check_numbers, place_in
from moescope_collector.files.dump import Dump, untimed
from moescope_schema.limits import MAX_EXPERTS, MAX_LAYERS

AXES = ("token", "layer", "pick")
MAX_TOP_K = 32  # a longer last axis is taken for experts
USUAL_TOP_K = 12
SPANS, LEAST_SPAN_TOKENS = 16, 16  # how tokens are cut up when the file does not mark its requests
MAX_REQUEST_SPANS = 256
BLOCK_PICKS = 2**18  # counted at once, so that the working arrays stay in the cache
BROKEN_SHARE = 0.95
SAMPLE_ROWS, LEAST_SAMPLE = 4096, 64  # rows, and values
USUAL_LAYERS, USUAL_EXPERTS = 128, 1024  # no model has more
SURE_REPEATS = 12  # where chance would give this many, it gives none once in 160,000 times


def holds_ids(array: Array) -> bool | None:
    """Whether an array with no name holds ids, and not counts. None if its values do not tell."""
    if not _could_be_ids(array):
        return False
    if array.max() >= USUAL_EXPERTS or (array.ndim == 2 and len(array) <= USUAL_LAYERS):
        return False
    sample = array.reshape(len(array), -1, array.shape[-1])
    sample = sample[:: 1 + sample[..., 0].size // SAMPLE_ROWS].astype(np.float64)
    is_routed: Array = np.asarray((sample > 0).any(axis=2))
    if not (sample := sample[is_routed.any(axis=1)][:, is_routed.any(axis=0)]).size:
        return None
    width = sample.shape[2]
    if sample.size >= LEAST_SAMPLE and sample.min() > sample.max() / 4:  # ids start near 0
        return False
    # A token never picks an expert twice. Counts are as often equal within a window as between windows.
    if not _has_repeats(sample.reshape(-1, width)).any():
        mixed = np.stack([np.roll(sample[..., pick], pick, axis=0) for pick in range(width)], axis=2)
        return True if _has_repeats(mixed.reshape(-1, width)).sum() >= SURE_REPEATS else None
    # So these are counts, or a broken capture. An expert's counts stay near its own mean.
    is_steady = len(sample) > 3 and 0 < sample.var(axis=0).mean() < sample.var() / 4
    return False if is_steady or width > USUAL_TOP_K else None


def _could_be_ids(array: Array) -> bool:
    """False only where the array's shape or values rule ids out."""
    if array.ndim not in (2, 3) or not array.size or array.shape[-1] > MAX_TOP_K:
        return False
    if array.ndim == 2 and len(array) <= array.shape[1]:
        return False
    if not -1 <= array.min() <= array.max() < checks.MAX_UNSTATED_EXPERTS:
        return False
    rows = array.reshape(-1, array.shape[-1])
    rows = rows[(rows > 0).any(axis=1)][:SAMPLE_ROWS].astype(np.float64)
    if not len(rows) or (rows % 1).any():
        return False
    is_tall = len(array) >= LEAST_SPAN_TOKENS and array.shape[-1] <= USUAL_TOP_K
    if not is_tall and _has_repeats(rows).mean() > 0.5:  # a token seldom picks one expert twice
        return False
    # Every layer sees the same tokens, so its counts have the same sum. Ids do not, if they vary.
    first = array.reshape(-1, *array.shape[-2:])[0]
    first = np.sort(first[(first > 0).any(axis=1)], axis=1)
    sums = first.sum(axis=1, dtype=np.float64)
    return not (min(first.shape) >= 4 and (sums == sums[0]).all() and (first != first[0]).any())


def count_ids(name: str, ids: Array, gates: Array | None, lengths: Array | None, experts: int | None) -> Dump:
    """`lengths` has the tokens of each request. Id -1 is no pick."""
    if ids.ndim not in (2, 3) or not ids.size:
        raise UserError(f"{name} must be [tokens, layers, top_k] and not empty, not {list(ids.shape)}.")
    ids = ids.reshape(len(ids), -1, ids.shape[-1])
    tokens, layers, top_k = ids.shape
    if layers > MAX_LAYERS:
        raise UserError(f"{name} must be [tokens, layers, top_k], but that would make {layers:,} layers.")
    place = place_in(name, ids.shape, AXES)
    check_numbers(ids, place, low=-1, high=(experts or MAX_EXPERTS) - 1, whole=True)
    notes = []
    if experts is None:
        experts = max(1, checks.experts_from_ids(ids, place))
        notes.append(checks.assumed_experts(experts))
    if gates is not None:
        gates = gates.reshape(ids.shape)
        check_numbers(
            gates, place_in("gates", ids.shape, AXES), low=-(2**24), high=2**24, may_be_unknown=True
        )
    edges = _edges(tokens, lengths)
    checks.check_shape(len(edges) - 1, layers, experts)
    counts = np.zeros((len(edges) - 1, layers, experts))
    gate_sums = None if gates is None else np.zeros_like(counts)
    is_dense = (ids.max(axis=0).max(axis=1) <= 0) & (top_k > 1 or tokens >= LEAST_SPAN_TOKENS)
    block = max(1, max(BLOCK_PICKS, layers * experts) // (layers * top_k))
    for span, (start, end) in enumerate(pairwise(edges)):
        for first in range(start, end, block):
            some = slice(first, min(end, first + block))
            cells = _cells(ids[some], is_dense, experts)
            counts[span] += _summed(cells, None, layers, experts)
            if gates is not None and gate_sums is not None:
                gate_sums[span] += _summed(cells, gates[some].ravel(), layers, experts)
    if not counts.any():
        raise UserError(f"{name} is all zero or -1: no routing was recorded.")
    rows = ids[:: 1 + tokens * layers // SAMPLE_ROWS].reshape(-1, top_k)
    if len(rows := rows[(rows > 0).any(axis=1)]) and (repeats := _has_repeats(rows).mean()):
        if repeats > BROKEN_SHARE:
            raise UserError(f"nearly all tokens in {name} pick one expert twice, which no router does.")
        notes.append("Some tokens picked one expert twice. Unless the router can, the capture is broken.")
    history = History(untimed(len(counts)), np.arange(layers), counts, gate_sums)
    return Dump(history, top_k=min(top_k, experts), notes=tuple(notes))


def _edges(tokens: int, lengths: Array | None) -> list[int]:
    """The token at which each span starts, and the end."""
    if lengths is None:
        starts, spans = np.arange(tokens + 1), min(SPANS, max(1, tokens // LEAST_SPAN_TOKENS))
    else:
        check_numbers(lengths, place_in("request_tokens", (lengths.size,), ("request",)), whole=True)
        starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        if starts[-1] != tokens:
            raise UserError(f"request_tokens adds up to {starts[-1]:,}, but there are {tokens:,} tokens.")
        spans = min(MAX_REQUEST_SPANS, lengths.size)
    return [int(starts[span * (len(starts) - 1) // spans]) for span in range(spans + 1)]


def _cells(ids: Array, is_dense: Array, experts: int) -> Array:
    """Each pick's place in `[layers, 1 + experts]`, whose first column takes what is no pick."""
    cells = ids.astype(np.intp) + 1
    # Engines leave zeros for dense layers, and for tokens that they did not capture.
    cells[:, is_dense] = 0
    if ids.shape[2] > 1:
        cells[~ids.reshape(len(ids), -1).any(axis=1)] = 0
    cells += np.arange(ids.shape[1])[:, None] * (1 + experts)
    return cells.ravel()


def _summed(cells: Array, weights: Array | None, layers: int, experts: int) -> Array:
    return np.bincount(cells, weights, layers * (1 + experts)).reshape(layers, -1)[:, 1:]


def _has_repeats(rows: Array) -> Array:
    rows = np.sort(rows, axis=1)
    return np.asarray(((rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= 0)).any(axis=1))
