"""Windows as the rows of the three tables that store them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from moescope_collector.analysis.audit import aux_loss, is_capture_broken
from moescope_schema import sql
from moescope_schema.window import Bucket, Counts, Scores, Window
from moescope_schema.wire import AUDIT_ARRAYS

TIMES = ("timestamp", "window_start", "since")  # in milliseconds
BUCKET_LABELS = list(vars(Bucket()))
EXACT_GATES_BELOW = 4096  # picks in a row
ROW_BYTES = 512  # about what a row takes beside its arrays


@dataclass(frozen=True, slots=True)
class Rows:
    """Some rows of one table. They become Arrow only with the rest of their batch, which is much faster."""

    table: str
    values: dict[str, Any]  # the same in each row
    columns: dict[str, NDArray[Any]]  # [rows], where NaN is NULL, or [rows, n] for arrays
    label_bytes: int = 0  # in a row's own labels, at most

    def __len__(self) -> int:
        return len(self.columns["layer_idx"])

    @property
    def size(self) -> int:
        return sum(column.nbytes for column in self.columns.values()) + (len(self) + 8) * (
            ROW_BYTES + self.label_bytes
        )


def of_window(window: Window, version: int) -> Iterator[Rows]:
    source = window.source
    sender = {
        "model": source.stored_name,
        "revision": source.revision,
        "replica": source.replica,
        "experts": window.experts,
    }
    for placement in window.placements:
        yield Rows(
            sql.PLACEMENTS_TABLE,
            sender
            | {"since": placement.since_ns // 10**6, "since_ns": placement.since_ns, "gpus": placement.gpus},
            {"layer_idx": placement.layer_ids, "physical_to_logical": placement.physical_to_logical},
        )
    values = {
        **sender,
        **{name: getattr(source, name) for name in ("stream", "gpu_id", "rank", "role")},
        "timestamp": window.end_ns // 10**6,
        "window_start": window.start_ns // 10**6,
        "sequence": window.sequence,
        "version": version,
        "top_k": window.top_k,
    }
    picks = window.counts.sum(axis=2)  # [buckets, layers]
    drops = np.zeros_like(picks) if window.drops is None else window.drops.sum(axis=2)
    layers = _layer_columns(window, picks.sum(axis=0), drops.sum(axis=0))
    # A row that is rebuilt may have lost its picks to an earlier one, and must still replace its old self.
    bucket, layer = np.nonzero(picks + drops + bool(version))
    if len(layer):
        label_bytes = max(len("".join(vars(each).values()).encode()) for each in window.buckets)
        yield Rows(sql.LOADS_TABLE, values, _load_columns(window, layers, picks, bucket, layer), label_bytes)
    report = {"ranks": source.ranks, "mirror": source.mirror, "shared_experts": window.shared_experts}
    yield Rows(
        sql.REPORTS_TABLE, values | report | vars(window.status) | {"has_audit": bool(window.audit)}, layers
    )


def spans(parts: list[Rows]) -> list[tuple[str, int]]:
    """The model and second of each window with counts."""
    loads = (part.values for part in parts if part.table == sql.LOADS_TABLE)
    return [(values["model"], values["timestamp"] // 1000) for values in loads]


def to_tables(parts: list[Rows]) -> Iterator[tuple[str, pa.Table]]:
    """Each table's name and new rows. Reports come last, so that a reported window is a whole one."""
    for table in (sql.PLACEMENTS_TABLE, sql.LOADS_TABLE, sql.REPORTS_TABLE):
        if not (own := [part for part in parts if part.table == table]):
            continue
        lengths = np.array([len(part) for part in own])
        values = {
            name: pa.array(
                [part.values[name] for part in own], pa.timestamp("ms", "UTC") if name in TIMES else None
            )
            for name in own[0].values
        }
        columns = {name: _joined([part.columns[name] for part in own], lengths) for name in own[0].columns}
        if table == sql.REPORTS_TABLE:  # a row for each window, with its layers nested
            columns = {f"layers.{name}": _lists(column, lengths) for name, column in columns.items()}
        else:
            owner = np.repeat(np.arange(len(own)), lengths)
            values = {name: _compact(column).take(owner) for name, column in values.items()}
        yield table, pa.table(values | columns)


def _layer_columns(window: Window, picks: Counts, drops: Counts) -> dict[str, NDArray[Any]]:
    zeros, nothing = np.zeros_like(picks), np.zeros((len(picks), 0), np.float32)
    audit = vars(window.audit) if window.audit else dict.fromkeys(AUDIT_ARRAYS, zeros)
    losses = np.full(len(picks), np.nan)
    if window.router_probabilities is not None:
        demand = window.counts if window.drops is None else window.counts + window.drops
        losses = aux_loss(demand.sum(axis=0), window.router_probabilities)
    return {
        "layer_idx": window.layer_ids,
        "steps": window.steps,
        "latency_us": window.time_ns / np.where(window.timed_steps > 0, window.timed_steps * 1000.0, np.nan),
        "picks": picks,
        "dropped_picks": drops,
        **audit,
        "capture_broken": is_capture_broken(
            audit["tokens"], audit["repeated_ids"], window.top_k, window.experts
        ),
        "aux_loss": losses,
        "router_probabilities": nothing
        if window.router_probabilities is None
        else window.router_probabilities,
        "router_biases": nothing if window.router_biases is None else window.router_biases,
        "slot_counts": nothing.astype(np.uint64) if window.slot_counts is None else window.slot_counts,
    }


def _load_columns(
    window: Window, layers: dict[str, NDArray[Any]], picks: Counts, bucket: NDArray[Any], layer: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """A row for each of these (bucket, layer) pairs."""
    counts, picks = window.counts[bucket, layer], picks[bucket, layer]  # [rows, experts] and [rows]
    counts = counts.astype(np.uint32 if picks.max() < 2**32 else np.uint64)  # ClickHouse widens them
    gate_bits, has_gates = _gate_bits(window.gate_sums[bucket, layer], counts, picks)
    measured_us = calls = np.zeros((len(layer), 0))
    if window.expert_time_ns is not None:
        timed = window.timed_steps[:, None] if window.expert_calls is None else window.expert_calls
        measured_us = (window.expert_time_ns / np.where(timed > 0, timed * 1000.0, np.inf))[layer]
        calls = (window.steps[:, None] if window.expert_calls is None else timed)[layer] * (measured_us > 0)
        calls = calls * (counts / np.maximum(window.counts.sum(axis=0), 1)[layer])
    return {
        **{
            name: np.array([getattr(b, name) for b in window.buckets], object)[bucket]
            for name in BUCKET_LABELS
        },
        **{name: layers[name][layer] for name in ("layer_idx", "steps", "capture_broken")},
        "bucket": bucket,
        "picks": picks,
        "layer_picks": layers["picks"][layer],
        "layer_latency_us": layers["latency_us"][layer],
        "token_counts": counts,
        "has_gates": has_gates,
        "gate_bits": gate_bits,
        "dropped_counts": counts[:, :0] if window.drops is None else window.drops[bucket, layer],
        "expert_latency_us": measured_us,
        "expert_calls": calls,
    }


def _gate_bits(gate_sums: Scores, counts: NDArray[Any], picks: Counts) -> tuple[NDArray[Any], NDArray[Any]]:
    """Mean weights as the bits of float32, `[rows, experts]`, and which rows have any.

    Busy rows are nearly all of the disk. Their means keep 8 significant bits, which is within 0.4%.
    """
    has_gates = np.asarray(~np.isnan(gate_sums).any(axis=1))
    means = gate_sums / np.maximum(counts.astype(np.float32), 1)
    means[~has_gates] = 0
    bits = np.clip(means, -(2.0**127), 2.0**127, out=means).view(np.uint32)  # or rounding could overflow
    rounded = (bits + 0x8000) & 0xFFFF0000
    is_small = picks < EXACT_GATES_BELOW
    rounded[is_small] = bits[is_small]
    return rounded, has_gates


def _joined(arrays: list[NDArray[Any]], lengths: NDArray[Any]) -> pa.Array:
    if arrays[0].ndim == 1:
        return pa.array(np.concatenate(arrays), from_pandas=True)
    widths = np.repeat([array.shape[1] for array in arrays], lengths)
    return _lists(np.concatenate(arrays, axis=None), widths)


def _compact(column: pa.Array) -> pa.Array:
    """So that repeating a long label costs no memory."""
    return column.dictionary_encode() if pa.types.is_string(column.type) else column


def _lists(values: Any, lengths: NDArray[Any]) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32), values)
