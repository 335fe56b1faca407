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
SPANS, LEAST_SPAN_TOKENS = 16, 16  # how tokens are cut up when the file does not mark its requests
MAX_REQUEST_SPANS = 256
BLOCK_PICKS = 2**18  # counted at once, so that the working arrays stay in the cache
BROKEN_SHARE = 0.95
SAMPLE_ROWS = 4096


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
    block = max(1, max(BLOCK_PICKS, layers * experts) // (layers * top_k))
    for span, (start, end) in enumerate(pairwise(edges)):
        for first in range(start, end, block):
            some = slice(first, min(end, first + block))
            cells = _cells(ids[some], experts)
            counts[span] += _summed(cells, None, layers, experts)
            if gates is not None and gate_sums is not None:
                gate_sums[span] += _summed(cells, gates[some].ravel(), layers, experts)
    # Engines leave zeros for dense layers.
    is_dense = ~counts[:, :, 1:].any(axis=(0, 2)) & (top_k > 1 or tokens >= LEAST_SPAN_TOKENS)
    for grid in (counts,) if gate_sums is None else (counts, gate_sums):
        grid[:, is_dense] = 0
    if not counts.any():
        raise UserError(f"{name} is all zero or -1: no routing was recorded.")
    rows = ids[:: 1 + tokens * layers // SAMPLE_ROWS].reshape(-1, top_k)
    if len(rows := rows[(rows > 0).any(axis=1)]) and (repeats := has_repeats(rows).mean()):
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


def _cells(ids: Array, experts: int) -> Array:
    """Each pick's place in `[layers, 1 + experts]`, whose first column takes what is no pick."""
    tokens, layers, top_k = ids.shape
    by_token = ids.reshape(tokens, -1)
    cells = by_token.astype(np.intp)
    cells += 1 + np.arange(layers).repeat(top_k) * (1 + experts)
    if top_k > 1:
        cells[~by_token.any(axis=1)] = 0  # a token that the engine did not capture
    return cells.ravel()


def _summed(cells: Array, weights: Array | None, layers: int, experts: int) -> Array:
    return np.bincount(cells, weights, layers * (1 + experts)).reshape(layers, -1)[:, 1:]


def has_repeats(rows: Array) -> Array:
    """`[rows]`: whether each holds some id twice."""
    rows = np.sort(rows, axis=1)
    return np.asarray(((rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= 0)).any(axis=1))
