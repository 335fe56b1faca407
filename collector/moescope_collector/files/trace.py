"""A file that holds rows of `moe_expert_trace`, perhaps of several models."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from moescope_collector.analysis.history import Grid, History
from moescope_collector.analysis.spans import Routing, all_gates
from moescope_collector.analysis.variants import Variant, choose_variant, left_out
from moescope_collector.errors import UserError
from moescope_collector.files import checks
from moescope_collector.files.checks import Array
from moescope_collector.files.choice import Choice
from moescope_collector.files.rows.table import FRACTIONS

SPAN_MS = 10_000  # as in the store, so that the windows of all ranks fall together
SENDER = ("revision", "experts", "replica", "rank", "gpu_id", "role")
MAX_NAMES = 8


@dataclass(frozen=True, eq=False)
class Trace:
    columns: dict[str, Array]  # each is [rows]; `time_ms` stands for `timestamp`
    labels: dict[str, list[str]]  # a label's column holds indices into these
    notes: tuple[str, ...] = ()
    file_name: str = ""

    def __len__(self) -> int:
        return len(self.columns["token_count"])

    def __getitem__(self, name: str) -> Array:
        """A column that the file lacks is unknown, or zero."""
        if name in self.columns:
            return self.columns[name]
        return np.broadcast_to(np.nan if name in FRACTIONS else 0, len(self))

    def where(self, is_kept: Array) -> Self:
        return self if is_kept.all() else self.at(np.flatnonzero(is_kept))

    def at(self, rows: Array) -> Self:
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()})

    def having(self, name: str, label: str) -> Self:
        labels = self.labels[name]
        return self.where(self[name] == (labels.index(label) if label in labels else -1))

    def models(self) -> list[str]:
        """The name is empty if the file has none."""
        return [self.labels["model"][code] for code in np.flatnonzero(np.bincount(self["model"]))]

    def routing(self, choice: Choice, max_spans: int | None) -> Routing:
        rows, variant = self.chosen(choice)
        name = variant.name or choice.model or self.file_name
        return Routing(rows._history(variant.experts, max_spans), name, variant.revision, rows.notes)

    def chosen(self, choice: Choice) -> tuple[Self, Variant]:
        """The rows of one model, revision and shape, by the defaults that the store has."""
        rows, models = self, self.models()
        if models != [""] and choice.model not in models and (choice.model or len(models) > 1):
            raise UserError(f"Choose one of the file's models with --model: {listed(models)}.")
        name = choice.model if choice.model in models else models[0]
        rows = rows.having("model", name or "")
        if choice.has_range:
            if "time_ms" not in self.columns:
                raise UserError("The file has no times. Leave out --last and --until.")
            rows = rows.where(choice.is_in_range(rows["time_ms"] / 1000))
        for key in ("phase", "replica"):
            rows = rows if (label := getattr(choice, key)) is None else rows.having(key, label)
        variants = rows._variants(name or "")
        if variant := choose_variant(variants, None, choice.revision):
            rows = rows.having("revision", variant.revision)
            rows = rows.where(rows["experts"] == variant.experts)
        if variant is None or not rows["token_count"].any():
            raise UserError(choice.nothing_found())
        return replace(rows, notes=(*self.notes, *left_out(variants, variant.name, variant))), variant

    def is_measured(self) -> Array:
        """Which rows' latency is their own, and not their layer's time, shared out by picks."""
        is_known, is_marked = ~np.isnan(self["latency_us"]), self["latency_is_measured"] != 0
        is_shared = is_known & ~is_marked
        if not is_shared.any():
            return np.asarray(is_known & is_marked)
        rest = self.where(~is_marked)
        layer, _ = rest.groups(*SENDER, "time_ms", "layer_idx")
        counts, times_us = rest["token_count"], np.nan_to_num(rest["latency_us"])
        per_pick = np.bincount(layer, times_us) / np.maximum(np.bincount(layer, counts), 1)
        fits = np.allclose(times_us, per_pick[layer] * counts, rtol=0.002, atol=0.001)
        return np.asarray(is_known & is_marked if fits else is_known)

    def latency_us(self, choice: Choice) -> tuple[Grid | None, bool]:
        """`[layers, experts]`, as the store would give it, and whether it is measured."""
        if choice.phase is not None or np.isnan(self["latency_us"]).all():
            return None, False
        rows, variant = self.chosen(choice)
        return rows._latency_us(variant.experts)

    def _latency_us(self, experts: int) -> tuple[Grid, bool]:
        layer_ids, layer = _ranked(self["layer_idx"])
        cells, shape = layer * experts + self["expert_idx"], (len(layer_ids), experts)
        is_measured = self.is_measured()
        is_used = is_measured if is_measured.any() else ~np.isnan(self["latency_us"])
        total_us = summed(cells[is_used], self["latency_us"][is_used], shape)
        if is_measured.any():
            steps: Array = summed(cells[is_used], None, shape)
        else:
            _, firsts = self.where(is_used).groups(*SENDER, "time_ms", "layer_idx")
            steps = np.bincount(layer[is_used][firsts], minlength=shape[0])[:, None]
        return total_us / np.where(steps > 0, steps, np.nan), bool(is_measured.any())

    def groups(self, *names: str) -> tuple[Array, Array]:
        return groups(len(self), *(self.columns[name] for name in names if name in self.columns))

    def _variants(self, name: str) -> list[Variant]:
        """The most recently active first."""
        group, firsts = self.groups("revision", "experts")
        first_ms, last_ms = np.full(len(firsts), np.iinfo(np.int64).max), np.zeros(len(firsts), np.int64)
        np.minimum.at(first_ms, group, self["time_ms"])
        np.maximum.at(last_ms, group, self["time_ms"])
        variants = [
            Variant(name, self.labels["revision"][self["revision"][row]], int(self["experts"][row]), 0, *seen)
            for row, *seen in zip(firsts, first_ms.tolist(), last_ms.tolist(), strict=True)
        ]
        return sorted(variants, key=lambda variant: -variant.last_seen_ms)

    def _history(self, experts: int, max_spans: int | None) -> History:
        layer_ids, layer = _ranked(self["layer_idx"])
        starts, span = _ranked(self["time_ms"] // SPAN_MS)
        spans = len(starts)
        if max_spans is not None:
            spans = min(spans, max_spans, max(1, checks.MAX_CELLS // 4 // (len(layer_ids) * experts)))
        shape = (spans, len(layer_ids), experts)
        try:
            checks.check_shape(*shape)
        except UserError as error:
            raise UserError(f"{self.file_name}: {error}") from None
        joined = np.arange(len(starts)) * spans // len(starts)
        cells = (joined[span] * shape[1] + layer) * experts + self["expert_idx"]
        picks = self["token_count"]
        counts, gate_sums, drops = summed(cells, picks, shape), None, None
        if (has_gate := ~np.isnan(self["gate_score"])).any():
            gate_sums = summed(cells, np.where(has_gate, self["gate_score"], 0) * picks, shape)
            if not has_gate.all():
                gate_sums = all_gates(gate_sums, summed(cells, picks * has_gate, shape), counts)
        if self["dropped_count"].any():
            drops = summed(cells, self["dropped_count"], shape)
        starts_s = starts[np.searchsorted(joined, np.arange(spans))] * (SPAN_MS / 1000)
        return History(starts_s, layer_ids.astype(np.int64), counts, gate_sums, drops)


def groups(rows: int, *columns: Array) -> tuple[Array, Array]:
    """Numbers the rows that agree in all these columns: each row's group, and each group's first row."""
    group, count = np.zeros(rows, np.int64), min(rows, 1)
    for column in columns:
        if rows and column.min() != column.max():
            codes, distinct = _coded(column)
            group, count = _coded(group * distinct + codes) if count > 1 else (codes, distinct)
    firsts = np.full(count, rows)
    np.minimum.at(firsts, group, np.arange(rows))
    return group, firsts


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def _coded(values: Array) -> tuple[Array, int]:
    """By hashing, which unlike `numpy.unique` takes linear time."""
    encoded = pa.array(np.ascontiguousarray(values)).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _ranked(values: Array) -> tuple[Array, Array]:
    """As `numpy.unique` with `return_inverse`."""
    group, firsts = groups(len(values), values)
    distinct, rank = np.unique(values[firsts], return_inverse=True)
    return distinct, rank[group]


def summed(cells: Array, weights: Array | None, shape: tuple[int, ...]) -> Grid:
    return np.bincount(cells, weights, int(np.prod(shape))).reshape(shape).astype(np.float64, copy=False)
