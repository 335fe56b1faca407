"""Stores the points of plain metrics and spans, and builds windows from them.

A relay may split, regroup and repeat them at will, so each point is kept under its own identity. The windows
that a request touches are then built again from all their points, and replace the earlier ones.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from moescope_collector.analysis.counters import increments
from moescope_collector.store.database import chunks
from moescope_schema import sql
from moescope_schema.limits import MAX_CELLS, MAX_COUNT
from moescope_schema.window import Bucket, Source, Window

if TYPE_CHECKING:
    from moescope_collector.store.clickhouse import Store

USUAL_INTERVAL_S = 120  # a counter's previous reading, and its window, are looked for this far back first
IDS_PER_QUERY = 4096  # ClickHouse limits a parameter to 128 KiB
POINTS_PER_READ = 2**20

Columns = dict[str, NDArray[Any]]


class Quantity(IntEnum):
    TOKENS = 0
    DROPS = 1
    GATE_WEIGHT = 2
    TIME_NS = 3
    CALLS = 4


class Labels(NamedTuple):
    """What points must share to be in one window."""

    source: Source
    bucket: Bucket
    experts: int
    top_k: int


class Point(NamedTuple):
    labels: Labels
    time_ns: int
    series: int
    layer_idx: int
    expert_idx: int
    quantity: Quantity
    counts_since_ns: int  # 0 for a delta, and 1 for a cumulative counter whose start is unknown
    value: float


def store_points(store: "Store", points: list[Point]) -> None:
    """Returns once they and their windows are on disk."""
    store.database.insert(sql.POINTS_TABLE, _to_table(points))
    version = store.database.now_ns()  # whoever reads later sees more, and replaces what we build
    labels = {point.labels.source.stream: point.labels for point in points}
    batch, cells = [], 0
    for streams, own, built_s in _groups(store, points):
        for since, until in _ranges_to_build(store, streams, own, built_s):
            table = store.database.read("points/between", streams=streams, since=since, until=until)
            stored = {name: table[name].to_numpy() for name in table.column_names}
            stored["value"] = _added(store, stored, streams, since)
            for window in _windows(stored, labels):
                batch.append(window)
                if (cells := cells + window.counts.size) >= MAX_CELLS:
                    store.writer.submit(batch, version).result()
                    batch, cells = [], 0
    store.writer.submit(batch, version).result()


def _groups(store: "Store", points: list[Point]) -> Iterator[tuple[list[int], list[Point], int]]:
    """Streams to build together, their points, and the second up to which all their windows are built.

    A new stream, or one that was long silent, goes apart, or it would take the others back in time with it.
    """
    by_stream: dict[int, list[Point]] = {}
    for point in points:
        by_stream.setdefault(point.labels.source.stream, []).append(point)
    first = min(point.time_ns for point in points) // 10**9
    # An SDK never resends a counter's reading. If storing one failed halfway, this request finishes it.
    counters = {
        stream: own[0].labels.source.stored_name
        for stream, own in by_stream.items()
        if any(point.counts_since_ns for point in own)
    }
    built = dict.fromkeys(by_stream, first) | _last_built(store, counters, first - USUAL_INTERVAL_S)

    def age(stream: int) -> int:
        """0 for a usual interval, and then one more each time it doubles."""
        return (max(0, first - built[stream]) // USUAL_INTERVAL_S).bit_length()

    for _, alike in groupby(sorted(by_stream, key=age), key=age):
        for streams in chunks(list(alike), IDS_PER_QUERY):
            own = [point for stream in streams for point in by_stream[stream]]
            yield streams, own, min(built[stream] for stream in streams)


def _last_built(store: "Store", models: dict[int, str], recently: int) -> dict[int, int]:
    """The second of each stream's last window, or 0. `models` has each one's model."""
    built = dict.fromkeys(models, 0)
    for model, since in product(set(models.values()), (recently, 0)):
        missing = [stream for stream, own in models.items() if own == model and not built[stream]]
        for streams in chunks(missing, IDS_PER_QUERY):
            rows = store.database.rows("points/last_built", model=model, streams=streams, since=since)
            built |= {row["stream"]: row["second"] for row in rows}
    return built


def _ranges_to_build(
    store: "Store", streams: list[int], points: list[Point], built_s: int
) -> Iterator[tuple[int, int]]:
    """Ranges of seconds, each small enough to read, that hold every window which these points change."""
    database, seconds = store.database, [point.time_ns // 10**9 for point in points]
    first, last = min(built_s, min(seconds)), max(seconds)
    counters = [point for point in points if point.counts_since_ns]
    held = database.rows("points/seconds", streams=streams, since=max(first, store.retention.oldest_s()))
    if held and held[-1]["second"] > last:  # a late reading also changes what the next one added
        after = last + 1
        for series in chunks(list({point.series for point in counters}), IDS_PER_QUERY):
            last = max(
                last,
                database.rows("points/next_readings", streams=streams, series=series, since=after)[0][
                    "latest"
                ],
            )
    held = [row for row in held if row["second"] <= last]
    before = np.cumsum([0, *(row["points"] for row in held)]) // POINTS_PER_READ
    for _, rows in groupby(zip(before, held, strict=False), key=lambda pair: pair[0]):
        group = [row["second"] for _, row in rows]
        yield group[0], group[-1] + 1


def _to_table(points: list[Point]) -> pa.Table:
    columns: dict[str, Any] = dict(zip(Point._fields, zip(*points, strict=True), strict=True))
    columns["stream"] = [labels.source.stream for labels in columns.pop("labels")]
    columns["timestamp"] = pa.array(columns.pop("time_ns"), pa.timestamp("ns", "UTC"))
    return pa.table(columns | {"value": np.array(columns["value"], np.float64)})


def _added(store: "Store", stored: Columns, streams: list[int], since: int) -> NDArray[np.float64]:
    """Each point's value as a delta."""
    is_cumulative = stored["counts_since_ns"] > 0
    order = np.argsort(stored["time_ns"][is_cumulative])
    series, time_ns, start_ns, values = (
        stored[name][is_cumulative][order] for name in ("series", "time_ns", "counts_since_ns", "value")
    )
    firsts = np.unique(series, return_index=True)[1]
    starts = dict(zip(series[firsts].tolist(), (start_ns[firsts] // 10**9).tolist(), strict=True))
    # A first reading says only where the counter stood, if its start is unknown, its own time, or so old
    # that readings which were counted may have expired.
    start_ns = start_ns[firsts].astype(np.int64)
    unknown = firsts[(start_ns < store.retention.oldest_s() * 10**9) | (start_ns >= time_ns[firsts])]
    earlier = dict(zip(series[unknown].tolist(), values[unknown].tolist(), strict=True))
    recently = since - USUAL_INTERVAL_S
    recent = _last_readings(store, streams, list(starts), recently, since) if starts else {}
    earlier |= recent
    older = [each for each, start in starts.items() if start < recently and each not in recent]
    for chunk in chunks(older, IDS_PER_QUERY):
        earlier |= _last_readings(store, streams, chunk, min(starts[each] for each in chunk), recently)
    added: NDArray[np.float64] = stored["value"].copy()
    added[np.flatnonzero(is_cumulative)[order]] = increments(series, time_ns, values, earlier)
    return added


def _last_readings(
    store: "Store", streams: list[int], series: list[int], since: int, until: int
) -> dict[int, float]:
    """By series. Too many to name are read all at once, which is quicker than a query for each share."""
    named = series if len(series) <= IDS_PER_QUERY else []
    table = store.database.read(
        "points/last_readings", streams=streams, series=named, since=since, until=until
    )
    table = table.filter(np.isin(table["series"].to_numpy(), np.array(series, np.uint64)))
    return dict(zip(*(column.to_numpy().tolist() for column in table.columns), strict=True))


def _windows(stored: Columns, labels: dict[int, Labels]) -> Iterator[Window]:
    """One for each stream, second and group of 64 layers, so that none is too large."""
    keys = np.stack(
        [stored["stream"].astype(np.int64), stored["time_ns"] // 10**9, stored["layer_idx"] // 64]
    )
    order = np.lexsort(keys)
    edges = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
    for own in np.split(order, edges)[1:]:
        stream, second, group = keys[:, own[0]].tolist()
        layer_ids, row = np.unique(stored["layer_idx"][own], return_inverse=True)
        cell = (stored["quantity"][own], row, stored["expert_idx"][own])
        sums = np.zeros((len(Quantity), len(layer_ids), labels[stream].experts))
        np.add.at(sums, cell, stored["value"][own])
        is_reported = np.zeros(sums.shape, bool)
        is_reported[cell] = True
        yield _window(labels[stream], second, group, layer_ids, sums, is_reported[Quantity.GATE_WEIGHT])


def _window(
    labels: Labels,
    second: int,
    sequence: int,
    layer_ids: NDArray[Any],
    sums: NDArray[Any],
    has_gate: NDArray[Any],
) -> Window:
    """`sums` is `[quantities, layers, experts]`."""
    tokens, drops, calls = np.minimum(
        sums[[Quantity.TOKENS, Quantity.DROPS, Quantity.CALLS]], MAX_COUNT
    ).astype(np.uint64)
    time_ns = np.minimum(sums[Quantity.TIME_NS], 2**63 // labels.experts).astype(np.uint64)
    steps = calls.max(axis=1)  # as far as can be told: the busiest expert runs in each
    return Window(
        source=labels.source,
        sequence=sequence,
        start_ns=second * 10**9,
        end_ns=second * 10**9,
        top_k=labels.top_k,
        buckets=(labels.bucket,),
        layer_ids=layer_ids,
        counts=tokens[None],
        drops=drops[None] if drops.any() else None,
        gate_sums=np.where(has_gate | (tokens == 0), sums[Quantity.GATE_WEIGHT], np.nan)[None].astype(
            np.float32
        ),
        steps=steps,
        timed_steps=steps,
        time_ns=time_ns.sum(axis=1),
        expert_time_ns=time_ns if time_ns.any() else None,
        expert_calls=calls,
    )
