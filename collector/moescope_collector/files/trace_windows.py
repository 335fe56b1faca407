"""Rows of `moe_expert_trace` as windows, such that the view gives the same rows back."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from moescope_collector.analysis.history import FIRST_DATE_S
from moescope_collector.errors import UserError
from moescope_collector.files.checks import Array, check_shape
from moescope_collector.files.trace import SENDER, Trace, groups, listed, summed
from moescope_collector.files.windows import Batch, Naming, hashed, new_window, stream_of
from moescope_schema.imports import MAX_MODELS, Claim, Offer
from moescope_schema.limits import MAX_BUCKETS, MAX_CELLS, MAX_COUNT
from moescope_schema.window import Bucket, Source, Window

BUCKET = ("phase", "tenant", "request_id")
NUMBERS = ("layer_idx", "expert_idx", "token_count", "dropped_count", "gate_score", "latency_us")
DRAFT = ":draft"
MAX_SERIES = 256  # of a collector's 4,096, which engines need too
MAX_STORED_CELLS = 2**30  # a stored row has a place for every expert, however few were picked


def trace_batches(trace: Trace, naming: Naming) -> list[Batch]:
    """A model that the file names is taken alone; any other name is given to the file's only model."""
    models = trace.models()
    if naming.model in models:
        models = [naming.model]
    elif naming.model and len(models) > 1:
        raise UserError(f"The file has several models, which one name would mix: {listed(models)}.")
    if len(models) > MAX_MODELS:
        raise UserError(f"The file has {len(models):,} models, and the limit is {MAX_MODELS}. See --model.")
    for key in ("revision", "phase"):
        if (label := getattr(naming, key)) is not None and trace.labels[key] not in ([""], [label]):
            raise UserError(f"The file has a {key} of its own. Leave out --{key}.")
    if len(trace.groups("model", "revision", "experts", "phase")[1]) > MAX_SERIES:
        raise UserError(f"The file has over {MAX_SERIES} combinations of model, revision, shape and phase.")
    trace = trace.where((trace["token_count"] > 0) | (trace["dropped_count"] > 0))
    if not (models := [model for model in models if model in trace.models()]):
        raise UserError(f"The rows of {naming.model} are all zero.")
    return [_batch(trace.having("model", model), naming.model or model, naming) for model in models]


@dataclass(frozen=True, eq=False)
class _Layout:
    """Where each row goes. The rows are sorted by window."""

    rows: Trace
    edges: list[int]  # [windows + 1], each window's first row
    sequences: list[int]  # [windows]
    bucket_keys: Array  # [rows], a hash of the bucket's labels
    is_measured: Array  # [rows]


def _batch(rows: Trace, name: str, naming: Naming) -> Batch:
    experts = int(rows["experts"].max())
    check_shape(1, layers := len(rows.groups("layer_idx")[1]), experts)
    if max(rows[column].sum(dtype=np.float64) for column in ("token_count", "dropped_count")) > MAX_COUNT:
        raise UserError(f"The file has over {MAX_COUNT:,} picks of one model. Split it by time.")
    layout = _lay_out(rows, min(MAX_BUCKETS, MAX_CELLS // (layers * experts)))
    first_s, last_s = int(rows["time_ms"].min()) // 1000, int(rows["time_ms"].max()) // 1000
    digest = hashlib.sha256(np.sort(np.array(layout.sequences, "<u8")).data).hexdigest()
    offer = Offer(
        digest, name or rows.file_name, bool(name), first_s, last_s, naming.ends_now or last_s < FIRST_DATE_S
    )
    picks = int(rows["token_count"].sum())
    return Batch(offer, picks, layers, experts, len(layout.sequences), partial(_windows, layout, naming))


def _lay_out(rows: Trace, max_buckets: int) -> _Layout:
    """The same for the same rows, whatever their order."""
    is_measured, sender_keys = rows.is_measured(), _keys(rows, *SENDER, "time_ms")
    # A stored row has gate weights for all its picks or none, so those without go in a bucket of their own.
    bucket_keys = _mixed(_keys(rows, *BUCKET), np.isnan(rows["gate_score"]) & (rows["token_count"] > 0))
    # A window has one measured time for each expert, so buckets that have their own cannot share it.
    window_keys = _mixed(sender_keys, bucket_keys * is_measured)
    stored_rows = len(groups(len(rows), window_keys, bucket_keys, rows["layer_idx"])[1])
    if stored_rows * int(rows["experts"].max()) > MAX_STORED_CELLS:
        raise UserError(
            f"The file has {stored_rows:,} combinations of time, labels and layer, which would take over "
            f"{MAX_STORED_CELLS:,} counts to store. Split it, or round its times."
        )
    window, _ = groups(len(rows), window_keys)
    buckets, layers = (
        np.bincount(window[groups(len(rows), window, each)[1]]) for each in (bucket_keys, rows["layer_idx"])
    )
    if buckets @ layers > 4 * stored_rows:  # a window has room for every layer in every bucket
        window_keys = _mixed(window_keys, rows["layer_idx"])
    if buckets.max() > max_buckets:
        window, _ = groups(len(rows), window_keys)
        bucket, firsts = groups(len(rows), window, bucket_keys)
        by_key = np.lexsort((bucket_keys[firsts], window[firsts]))
        place = np.empty_like(by_key)  # of each bucket in its window
        owners = window[firsts][by_key]
        place[by_key] = np.arange(len(by_key)) - np.searchsorted(owners, owners)
        window_keys = _mixed(window_keys, (place // max_buckets)[bucket])
    window, firsts = groups(len(rows), window_keys)
    # In order of time, so that the collector rolls each span up once.
    order = np.argsort(np.argsort(np.argsort(rows["time_ms"][firsts], kind="stable"))[window], kind="stable")
    window_keys, bucket_keys, rows = window_keys[order], bucket_keys[order], rows.at(order)
    starts = np.flatnonzero(np.concatenate([[True], window_keys[1:] != window_keys[:-1]]))
    cell_keys = _mixed(_mixed(_mixed(window_keys, bucket_keys), rows["layer_idx"]), rows["expert_idx"])
    row_keys = _mixed(_mixed(cell_keys, rows["token_count"]), rows["dropped_count"])
    sequences = np.add.reduceat(row_keys, starts) >> np.uint64(1)
    return _Layout(rows, [*starts.tolist(), len(rows)], sequences.tolist(), bucket_keys, is_measured[order])


def _windows(layout: _Layout, naming: Naming, claim: Claim) -> Iterator[Window]:
    rows = layout.rows
    column = {name: rows[name] for name in (*SENDER, *BUCKET, *NUMBERS, "time_ms")}
    replica, _ = rows.groups("revision", "replica")
    ranks = np.zeros(replica.max() + 1, np.int64)
    np.maximum.at(ranks, replica, rows["rank"] + 1)

    @cache
    def source_of(
        revision: int, experts: int, replica: int, rank: int, gpu: int, role: int, ranks: int
    ) -> Source:
        labels = rows.labels["revision"][revision], rows.labels["replica"][replica]
        is_draft = rows.labels["role"][role] == "draft" and claim.model.removesuffix(DRAFT) not in (
            "",
            claim.model,
        )
        return Source(
            claim.model.removesuffix(DRAFT) if is_draft else claim.model,
            gpu,
            stream_of(*labels, experts, rank, gpu),
            labels[0] or naming.revision or "",
            labels[1],
            rank,
            ranks,
            "draft" if is_draft else "target",
        )

    @cache
    def bucket_of(*codes: int) -> Bucket:
        phase, tenant, request_id = (
            rows.labels[name][code] for name, code in zip(BUCKET, codes, strict=True)
        )
        return Bucket(phase or naming.phase or "", tenant, request_id)

    for sequence, first, end in zip(layout.sequences, layout.edges, layout.edges[1:], strict=False):
        own = {name: column[name][first:end] for name in NUMBERS}
        bucket_rows, bucket = _distinct(layout.bucket_keys[first:end])
        layer_rows, layer = _distinct(own["layer_idx"])
        shape = (len(bucket_rows), len(layer_rows), int(column["experts"][first]))
        cells = (bucket * shape[1] + layer) * shape[2] + own["expert_idx"]
        picks, dropped = own["token_count"], own["dropped_count"]
        yield new_window(
            source_of(*(column[name][first].item() for name in SENDER), ranks[replica[first]].item()),
            sequence,
            column["time_ms"][first].item() + claim.shift_s * 1000,
            tuple(bucket_of(*(column[name][first + row].item() for name in BUCKET)) for row in bucket_rows),
            own["layer_idx"][layer_rows],
            summed(cells, picks, shape).astype(np.uint64),
            summed(cells, np.where(picks > 0, own["gate_score"] * picks, 0), shape),
            drops=summed(cells, dropped, shape).astype(np.uint64) if dropped.any() else None,
            **_times(own["latency_us"], cells if layout.is_measured[first] else None, layer, shape),
        )


def _times(
    latency_us: Array, measured_cells: Array | None, layer: Array, shape: tuple[int, ...]
) -> dict[str, Array]:
    """A file has no steps, so each window counts as one."""
    if (is_unknown := np.isnan(latency_us)).all():
        return {}
    steps = np.ones(shape[1], np.uint64)
    if measured_cells is not None:
        times_ns, calls = (summed(measured_cells, each, shape[1:]) for each in (latency_us * 1000, None))
        return {
            "steps": steps,
            "expert_time_ns": times_ns.round().astype(np.uint64),
            "expert_calls": calls.astype(np.uint64),
        }
    times_ns = summed(layer, np.where(is_unknown, 0, latency_us * 1000), shape[1:2]).round().astype(np.uint64)
    return {"steps": steps, "timed_steps": steps * (times_ns > 0), "time_ns": times_ns}


def _distinct(values: Array) -> tuple[Array, Array]:
    """In order of value: a row that has each, and which each row has."""
    if len(values) == 1 or values.min() == values.max():
        return np.zeros(1, np.intp), np.zeros(len(values), np.intp)
    return np.unique(values, return_index=True, return_inverse=True)[1:]


def _keys(rows: Trace, *names: str) -> Array:
    """A hash of these columns in each row. Labels go by their text, since codes differ between files."""
    group, firsts = rows.groups(*names)
    keys = np.zeros(len(firsts), np.uint64)
    for name in names:
        values = rows[name][firsts]
        if name in rows.labels:
            values = np.array([hashed(label.encode()) for label in rows.labels[name]], np.uint64)[values]
        keys = _mixed(keys, values)
    return np.asarray(keys[group])


def _mixed(keys: Array, values: Array) -> Array:
    """One more value hashed into each key, with SplitMix64's constants."""
    keys = keys * np.uint64(0x9E3779B97F4A7C15) + values.astype(np.uint64) + np.uint64(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys
