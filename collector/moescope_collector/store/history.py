"""A model's stored routing as a History.

Ranges are Unix seconds from `since` up to, but without, `until`, rounded out to 10 seconds.
"""

import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from moescope_collector.analysis.history import History
from moescope_collector.analysis.spans import DEFAULT_SPANS, Routing, all_gates
from moescope_collector.analysis.variants import MAX_NAMES, Variant, choose_variant, left_out
from moescope_collector.cache.gateway import is_gateway
from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store

MAX_CELLS = 2**25  # spans x layers x experts: six hours of DeepSeek-V3 at 10 seconds
CELLS_PER_QUERY = 2**22  # well inside the limit on a result
CLOCKS_AHEAD_S = 2 * 86_400  # more than any window that is accepted
SPANS_S = (10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)  # and then whole hours


def variants(store: Store, since: int, until: int) -> list[Variant]:
    """Those with traffic in the range, the most recently active first, but gateways last: they never rest."""
    since, until = _rounded_out(since, until, 10)
    rows = store.database.rows("history/variants", since=since, until=until)
    return sorted((Variant(**row) for row in rows), key=lambda each: is_gateway(each.name))


def find_routing(
    store: Store,
    model: str | None,
    revision: str | None,
    phase: str | None,
    since: int,
    until: int | None,
    *,
    replica: str | None = None,
    max_spans: int | None = DEFAULT_SPANS,
) -> Routing:
    """`read_variant` with the defaults chosen. Raises UserError if there is no such traffic."""
    store.rollups.catch_up()
    until = int(time.time()) + CLOCKS_AHEAD_S if until is None else until
    active = variants(store, since, until)
    if (chosen := choose_variant(active, model, revision)) is None:
        raise UserError(_no_such_model(active, model, revision))
    history = read_variant(store, chosen, phase, since, until, replica=replica, max_spans=max_spans)
    if not history.counts.any():
        which = "".join(f" with {key} {to!r}" for key, to in (("phase", phase), ("replica", replica)) if to)
        raise UserError(f"{chosen.name} has no usable routing{which} in that range of time.")
    return Routing(history, chosen.name, chosen.revision, tuple(left_out(active, chosen.name, chosen)))


def read_variant(
    store: Store,
    chosen: Variant,
    phase: str | None,
    since: int,
    until: int,
    *,
    replica: str | None = None,
    max_spans: int | None,
) -> History:
    """Spans are as short as `max_spans` and MAX_CELLS allow; None asks for the shortest that are stored."""
    since, until = _rounded_out(since, until, 10)
    since, until = max(since, chosen.first_seen_ms // 1000), min(until, chosen.last_seen_ms // 1000 + 1)
    # The rollups of 10 seconds expire with the raw data.
    shortest_s = 10 if replica is not None or since >= store.retention.oldest_s() else 60
    since, until = _rounded_out(since, until, shortest_s)
    span_s = shortest_s
    if max_spans is not None:
        most = min(max_spans, max(1, MAX_CELLS // (chosen.layers * chosen.experts)))
        span_s = max(shortest_s, choose_span_s(since, until, most))
    return read_history(
        store, chosen.name, chosen.revision, chosen.experts, phase, since, until, span_s, replica=replica
    )


def choose_span_s(since: int, until: int, max_spans: int) -> int:
    """The shortest usual length that covers the range in so many spans."""
    span_s = SPANS_S[0]
    while (until - 1) // span_s - since // span_s >= max_spans:
        span_s = next((longer for longer in SPANS_S if longer > span_s), 2 * span_s)
    return span_s


def read_history(
    store: Store,
    model: str,
    revision: str,
    experts: int,
    phase: str | None,
    since: int,
    until: int,
    span_s: int,
    *,
    replica: str | None = None,
) -> History:
    """The spans with traffic, which may be none, and the layers with traffic. Broken captures are left out.

    `span_s` is any multiple of 10. A span starts at a multiple of it, or with the range. Phase None is all
    traffic. Call `store.rollups.catch_up()` first to see the last second's windows.
    """
    since, until = _rounded_out(since, until, 10)
    wanted = {"model": model, "revision": revision, "experts": experts, "span_s": span_s}
    wanted |= {"phase": phase or "", "any_phase": phase is None, "replica": replica or ""}
    query = "history/rollups" if replica is None else "history/replica"
    tables: list[pa.Table] = []
    cells = 0
    for first, end in _pieces(store, (model, revision, experts), since, until, span_s):
        tables.append(store.database.read(query, **wanted, since=first, until=end))
        cells += len(tables[-1]) * experts
        _check_size(cells, span_s)
    return to_history(pa.concat_tables(tables), experts, since, span_s)


def _pieces(
    store: Store, key: tuple[str, str, int], since: int, until: int, span_s: int
) -> list[tuple[int, int]]:
    """The range in pieces of whole spans, each small enough for one query."""
    if until - since <= DEFAULT_SPANS * span_s:
        return [(since, until)]
    for each in variants(store, since, until):
        if (each.name, each.revision, each.experts) == key:
            step_s = span_s * max(1, CELLS_PER_QUERY // (each.layers * each.experts))
            first, end = max(since, each.first_seen_ms // 1000), min(until, each.last_seen_ms // 1000 + 1)
            starts = range(first - first % span_s, max(first + 1, end), step_s)
            return [(max(since, start), min(until, start + step_s)) for start in starts]
    return [(since, since)]


def to_history(table: pa.Table, experts: int, since: int, span_s: int) -> History:
    starts, span = np.unique(table["start_s"].to_numpy(), return_inverse=True)
    layer_ids, layer = np.unique(table["layer_idx"].to_numpy(), return_inverse=True)
    _check_size(len(starts) * len(layer_ids) * experts, span_s)

    def grid(name: str) -> NDArray[Any] | None:
        """None if each row's array is empty, which stands for zeros."""
        has_values = pc.list_value_length(table[name]).to_numpy() > 0
        if not has_values.any():
            return None
        values = np.zeros((len(starts), len(layer_ids), experts))
        values[span[has_values], layer[has_values]] = (
            pc.list_flatten(table[name]).to_numpy().reshape(-1, experts)
        )
        return values

    counts, ungated, gate_sums = grid("counts"), grid("ungated"), grid("gates")
    if counts is None:
        counts = np.zeros((0, 0, experts))
    if gate_sums is not None and ungated is not None:
        gated = np.subtract(counts, ungated, out=ungated)
        gate_sums = all_gates(gate_sums, gated, counts) if gated.any() else None
    starts_s = np.maximum(starts.astype(np.float64), since)
    return History(starts_s, layer_ids.astype(np.int64), counts, gate_sums, grid("drops"))


def _check_size(cells: int, span_s: int) -> None:
    if cells > MAX_CELLS:
        raise UserError(
            f"In spans of {span_s} seconds, the range has over {MAX_CELLS:,} counts. Ask for a shorter one."
        )


def _rounded_out(since: int, until: int, step_s: int) -> tuple[int, int]:
    return int(since) // step_s * step_s, -(-int(until) // step_s) * step_s


def _no_such_model(active: list[Variant], model: str | None, revision: str | None) -> str:
    if not active:
        return "No routing was recorded in that range of time. See --last, or give a file."
    name = model or active[0].name
    if revisions := [repr(each.revision) for each in active if each.name == name]:
        has = ", ".join(revisions[:MAX_NAMES])
        return f"{name} has no routing of revision {revision!r} in that range of time. It has {has}."
    names = list(dict.fromkeys(each.name for each in active))
    return f"{name!r} has no routing in that range of time. These do: {', '.join(names[:MAX_NAMES])}."
