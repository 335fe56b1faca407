"""Windows as the rows of the three tables that store them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from moescope_collector.analysis.audit import aux_loss, is_capture_broken
from moescope_schema import sql
from moescope_schema.window import Bucket, Window
from moescope_schema.wire import AUDIT_ARRAYS

MILLISECONDS = pa.timestamp("ms", "UTC")

Columns = dict[str, Any]


def to_tables(windows: Sequence[Window]) -> Iterator[tuple[str, pa.Table]]:
    """Each table's name and new rows. Reports come last, so that a reported window is a whole one."""
    builders: dict[str, Callable[[Window], Iterator[Columns]]] = {
        sql.PLACEMENTS_TABLE: _placement_rows,
        sql.WINDOWS_TABLE: _count_rows,
        sql.REPORTS_TABLE: _report_row,
    }
    for name, build in builders.items():
        if parts := [pa.table(columns) for window in windows for columns in build(window)]:
            yield name, pa.concat_tables(parts).combine_chunks()


def _count_rows(window: Window) -> Iterator[Columns]:
    """One for each (bucket, layer) that has picks or drops."""
    picks = window.counts.sum(axis=2)  # [buckets, layers]
    bucket, layer = np.nonzero(picks if window.drops is None else picks + window.drops.sum(axis=2))  # [rows]
    if not len(layer):
        return
    counts, gate_sums = window.counts[bucket, layer], window.gate_sums[bucket, layer]  # [rows, experts]
    drops = counts[:, :0] if window.drops is None else window.drops[bucket, layer]
    measured_us = np.zeros((len(layer), 0))
    if window.expert_time_ns is not None:
        share = counts / np.maximum(window.counts.sum(axis=0), 1)[layer]
        measured_us = np.nan_to_num(_per_step_us(window.expert_time_ns.T, window).T[layer]) * share
    yield {
        **{name: pa.repeat(value, len(layer)) for name, value in _window_values(window).items()},
        **{
            name: pa.array([getattr(b, name) for b in window.buckets]).take(bucket) for name in vars(Bucket())
        },
        "bucket": bucket.astype(np.uint16),
        "layer_idx": window.layer_ids[layer],
        "steps": window.steps[layer],
        "layer_picks": picks.sum(axis=0)[layer],
        "layer_latency_us": _nullable(_per_step_us(window.time_ns, window)[layer]),
        "capture_broken": _capture_broken(window)[layer],
        "token_counts": _lists(counts),
        "has_gates": ~np.isnan(gate_sums).any(axis=1),
        "gate_sums": _lists(gate_sums),
        "dropped_counts": _lists(drops),
        "expert_latency_us": _lists(measured_us.astype(np.float32)),
    }


def _report_row(window: Window) -> Iterator[Columns]:
    layers = len(window.layer_ids)
    picks = window.counts.sum(axis=0)  # [layers, experts]
    drops = np.zeros_like(picks) if window.drops is None else window.drops.sum(axis=0)
    probabilities = window.router_probabilities
    losses = np.full(layers, np.nan) if probabilities is None else aux_loss(picks + drops, probabilities)
    unknown = dict.fromkeys(AUDIT_ARRAYS, pa.nulls(layers, pa.uint64()))
    by_layer = {
        "layer_idx": window.layer_ids,
        "steps": window.steps,
        "latency_us": _nullable(_per_step_us(window.time_ns, window)),
        "picks": picks.sum(axis=1),
        "dropped_picks": drops.sum(axis=1),
        **(vars(window.audit) if window.audit else unknown),
        "capture_broken": _capture_broken(window),
        "aux_loss": _nullable(losses),
        "router_probabilities": _known_lists(probabilities, layers),
        "router_biases": _known_lists(window.router_biases, layers),
        "slot_counts": _lists(picks[:, :0] if window.slot_counts is None else window.slot_counts),
    }
    values = _window_values(window) | vars(window.status)
    values |= {"ranks": window.source.ranks, "mirror": window.source.mirror}
    yield {
        **{name: pa.repeat(value, 1) for name, value in values.items()},
        "shared_experts": [window.shared_experts],
        **{f"layers.{name}": pa.ListArray.from_arrays([0, layers], each) for name, each in by_layer.items()},
    }


def _placement_rows(window: Window) -> Iterator[Columns]:
    for placement in window.placements:
        values = {
            "model": window.source.stored_name,
            "replica": window.source.replica,
            "since": _time(placement.since_ns),
            "since_ns": placement.since_ns,
            "gpus": placement.gpus,
        }
        yield {
            **{name: pa.repeat(value, len(placement.layer_ids)) for name, value in values.items()},
            "layer_idx": placement.layer_ids,
            "physical_to_logical": _lists(placement.physical_to_logical),
        }


def _window_values(window: Window) -> dict[str, Any]:
    source = window.source
    return {
        "model": source.stored_name,
        "timestamp": _time(window.end_ns),
        "window_start": _time(window.start_ns),
        "sequence": window.sequence,
        "experts": window.experts,
        "top_k": window.top_k,
        **{
            name: getattr(source, name)
            for name in ("stream", "gpu_id", "revision", "replica", "rank", "role")
        },
    }


def _capture_broken(window: Window) -> NDArray[np.bool_]:
    if window.audit is None:
        return np.zeros(len(window.layer_ids), bool)
    return is_capture_broken(window.audit.tokens, window.audit.repeated_ids, window.top_k)


def _per_step_us(time_ns: NDArray[np.uint64], window: Window) -> NDArray[np.float64]:
    """Over a last axis of layers. NaN for a layer that was not timed."""
    return time_ns / np.where(window.timed_steps > 0, window.timed_steps * 1000.0, np.nan)


def _time(unix_ns: int) -> pa.Scalar:
    return pa.scalar(unix_ns // 10**6, MILLISECONDS)


def _nullable(values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values.astype(np.float32), mask=np.isnan(values))


def _lists(rows: NDArray[Any]) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1], rows.ravel())


def _known_lists(rows: NDArray[np.float32] | None, layers: int) -> pa.ListArray:
    """An empty list for each unknown row."""
    if rows is None:
        return _lists(np.zeros((layers, 0), np.float32))
    known = ~np.isnan(rows).any(axis=1)
    offsets = np.concatenate([[0], np.cumsum(known * rows.shape[1])]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rows[known].ravel())
