"""Windows as rows of `layer_windows`: one for each (bucket, layer) that has picks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from moescope_schema.window import Bucket, Window

MILLISECONDS = pa.timestamp("ms", "UTC")


def to_table(windows: Sequence[Window]) -> pa.Table:
    parts = [_columns(window) for window in windows]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    offsets = np.concatenate([[0], np.cumsum(columns["experts"])]).astype(np.int32)
    return pa.table(
        columns
        | {name: pa.array(columns[name], MILLISECONDS) for name in ("timestamp", "window_start")}
        | {name: pa.ListArray.from_arrays(offsets, columns[name]) for name in ("token_counts", "gate_sums")}
        | {"layer_latency_us": pa.array(columns["layer_latency_us"], from_pandas=True)}  # NaN -> NULL
    )


def _columns(window: Window) -> dict[str, Any]:
    """Each column is `[rows]`, but for the per-expert ones, which are flat `[rows * experts]`."""
    picks = window.counts.sum(axis=2)  # [buckets, layers]
    bucket, layer = np.nonzero(picks)  # [rows]
    gate_sums = window.gate_sums[bucket, layer]  # [rows, experts]
    with np.errstate(divide="ignore", invalid="ignore"):
        latency_us = np.where(window.timed_steps > 0, window.time_ns / window.timed_steps / 1000, np.nan)

    def repeated(value: object, dtype: type) -> Any:
        return np.full(len(layer), value, dtype)

    def labels(name: str) -> Any:
        return np.array([getattr(each, name) for each in window.buckets], object)[bucket]

    return {
        "model": repeated(window.source.model, object),
        "timestamp": repeated(window.end_ns // 10**6, np.int64),
        "window_start": repeated(window.start_ns // 10**6, np.int64),
        "stream": repeated(window.source.stream, np.uint64),
        "sequence": repeated(window.sequence, np.uint64),
        "gpu_id": repeated(window.source.gpu_id, np.uint32),
        "experts": repeated(window.counts.shape[2], np.uint16),
        "top_k": repeated(window.top_k, np.uint16),
        "bucket": bucket.astype(np.uint16),
        **{name: labels(name) for name in vars(Bucket())},
        "layer_idx": window.layer_ids[layer],
        "steps": window.steps[layer],
        "layer_picks": picks.sum(axis=0)[layer],
        "layer_latency_us": latency_us[layer].astype(np.float32),
        "token_counts": window.counts[bucket, layer].ravel(),
        "has_gates": ~np.isnan(gate_sums).any(axis=1),
        "gate_sums": gate_sums.ravel(),
    }
