"""Makes sense of the arrays in a NumPy, JSON or torch file, by their names."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from moescope_collector.analysis.history import History
from moescope_collector.analysis.spans import part
from moescope_collector.errors import UserError
from moescope_collector.files import checks
from moescope_collector.files.arrays import SGLANG_PLAN, UNNAMED, VLLM_PLAN
from moescope_collector.files.arrays.ids import count_ids
from moescope_collector.files.arrays.unnamed import holds_ids
from moescope_collector.files.checks import Array, check_numbers, place_in, quoted
from moescope_collector.files.dump import Dump, untimed
from moescope_schema.limits import MAX_EXPERTS, MAX_LAYER_ID, MAX_LAYERS

SGLANG_COUNTS = "logical_count"
COUNTS = ("counts", SGLANG_COUNTS, "request_counts", "token_counts", "expert_counts")
IDS = ("ids", "expert_ids", "topk_ids", "routed_experts")
GATES = ("gates", "gate_weights", "topk_weights")


class Arrays:
    """Each is loaded only when it is asked for, and once."""

    def __init__(self, loaders: Mapping[Any, Callable[[], Array]]) -> None:
        self._loaders = {str(name).strip().lower(): load for name, load in loaders.items()}
        if len(self._loaders) < len(loaders):
            raise UserError("two of its names differ only in case or spaces.")
        if list(self._loaders) == ["arr_0"]:  # what numpy.savez calls an array that has no name
            self._loaders = {UNNAMED: self._loaders["arr_0"]}

    def names(self) -> list[str]:
        return list(self._loaders)

    def find(self, *names: str) -> str | None:
        found = [name for name in names if name in self._loaders]
        if len(found) > 1:
            raise UserError(f"it holds both {found[0]} and {found[1]}. Keep one.")
        return found[0] if found else None

    def numbers(self, name: str, shape: tuple[int, ...] | None = None, kinds: str = "iuf") -> Array:
        array = self._loaders[name]()
        if array.dtype.kind not in kinds:
            held = "text" if array.dtype.kind in "SU" else quoted(array.dtype.name)
            raise UserError(f"{name} must hold numbers, not {held}.")
        if shape is not None and array.shape != shape:
            raise UserError(f"{name} has shape {list(array.shape)}, but must have {list(shape)}.")
        return array

    def label(self, name: str) -> str:
        if name not in self._loaders:
            return ""
        if (array := self._loaders[name]()).shape or array.dtype.kind != "U":
            raise UserError(f"{name} must be one string.")
        return checks.checked_label(name, str(array))


def from_arrays(arrays: Arrays, experts: int | None) -> Dump:
    if name := arrays.find("experts", "num_experts"):
        stated = arrays.numbers(name, ())
        check_numbers(stated, place_in(name, ()), low=1, high=MAX_EXPERTS, whole=True)
        if experts not in (None, int(stated)):
            raise UserError(f"{name} is {int(stated)}, but --experts is {experts}.")
        experts = int(stated)
    if name := arrays.find(*COUNTS):
        dump = _with_sampled_gates(_from_counts(arrays, name, arrays.numbers(name), experts), arrays)
    elif name := arrays.find(*IDS):
        dump = _from_ids(arrays, name, arrays.numbers(name), experts)
    elif arrays.find(UNNAMED):
        array = arrays.numbers(UNNAMED)
        dump = (_from_ids if holds_ids(array, experts) else _from_counts)(arrays, UNNAMED, array, experts)
    elif arrays.find(SGLANG_PLAN, VLLM_PLAN):
        raise UserError("it holds a placement, not routing.")
    else:
        has = ", ".join(map(quoted, arrays.names()[:8])) or "nothing"
        raise UserError(f"it has no array named counts, logical_count or ids. It has {has}.")
    if (layer_ids := _layer_ids(arrays, len(dump.history.layer_ids), MAX_LAYER_ID)) is not None:
        dump = replace(dump, history=replace(dump.history, layer_ids=layer_ids))
    return replace(dump, model=arrays.label("model"), revision=arrays.label("revision"))


def plan_from(arrays: Arrays) -> Array:
    """`[layers, slots]`, with a row for each dense layer too. vLLM's file need not have those."""
    if (name := arrays.find(SGLANG_PLAN, VLLM_PLAN, UNNAMED)) is None:
        raise UserError(f"it is not a plan: it has no {SGLANG_PLAN}.")
    rows = arrays.numbers(name)
    layer_ids = _layer_ids(arrays, len(rows), MAX_LAYERS - 1) if rows.ndim == 2 and rows.size else None
    if layer_ids is None:
        return rows
    check_numbers(rows, place_in(name, rows.shape, ("row", "slot")), low=-1, high=MAX_EXPERTS, whole=True)
    checks.check_shape(1, layers := int(layer_ids.max()) + 1, rows.shape[1])
    plan = np.tile(np.arange(rows.shape[1]) % max(1, int(rows.max()) + 1), (layers, 1))
    plan[layer_ids] = rows
    return plan


def _layer_ids(arrays: Arrays, layers: int, highest: int) -> Array | None:
    if (name := arrays.find("layer_ids")) is None:
        return None
    layer_ids = arrays.numbers(name, (layers,))
    check_numbers(layer_ids, place_in(name, (layers,), ("index",)), high=highest, whole=True)
    if len(np.unique(layer_ids)) < layers:
        raise UserError("layer_ids holds a layer twice.")
    return layer_ids.astype(np.int64)


def _from_counts(arrays: Arrays, name: str, counts: Array, experts: int | None) -> Dump:
    if not counts.size:
        raise UserError(f"{name} is empty.")
    if counts.ndim not in (2, 3):
        raise UserError(
            f"{name} must be [layers, experts] or [windows, layers, experts], not {list(counts.shape)}."
        )
    shape = (1, *counts.shape)[-3:]
    checks.check_shape(*shape)
    if experts not in (None, shape[2]):
        raise UserError(f"{name} has {shape[2]} experts per layer, not {experts}.")
    check_numbers(counts, place_in(name, counts.shape))
    if not counts.any():
        raise UserError(f"{name} is all zero: no routing was recorded.")
    grids = {}
    for key, low in (("gate_sums", -(2**48)), ("drops", 0)):
        if arrays.find(key):
            grid = arrays.numbers(key, counts.shape)
            check_numbers(grid, place_in(key, grid.shape), low=low, may_be_unknown=key == "gate_sums")
            grids[key] = grid.reshape(shape)
    has_times = arrays.find("timestamps") is not None
    starts_s = _times(arrays, shape[0]) if has_times else untimed(shape[0])
    history = History(starts_s, np.arange(shape[1]), counts.reshape(shape), **grids)
    if name != SGLANG_COUNTS or has_times or shape[0] == 1:
        return Dump(history, has_times)
    # The recorder's ring of passes. Its unused end is zero.
    used = int(np.flatnonzero(history.counts.any(axis=(1, 2)))[-1]) + 1
    return Dump(part(history, slice(used)))


def _times(arrays: Arrays, windows: int) -> Array:
    place = place_in("timestamps", (windows,), ("window",))
    times = arrays.numbers("timestamps", (windows,), kinds="iufMU")
    if times.dtype.kind in "MU":
        from moescope_collector.files.rows.dates import read_times  # it imports Arrow, which is slow

        times_s = read_times(times.astype(str), place, time.time())
    else:
        times_s = checks.unix_seconds(times, place)
    if len(backwards := np.flatnonzero(np.diff(times_s) < 0)):
        raise UserError(f"{place(int(backwards[0]) + 1)} is earlier than the one before. Sort the windows.")
    return times_s


def _from_ids(arrays: Arrays, name: str, picked: Array, experts: int | None) -> Dump:
    gates_name = arrays.find(*GATES)
    gates = None if gates_name is None else arrays.numbers(gates_name, picked.shape)
    lengths = arrays.numbers("request_tokens") if arrays.find("request_tokens") else None
    return count_ids(name, picked, gates, lengths, experts)


def _with_sampled_gates(dump: Dump, arrays: Arrays) -> Dump:
    """Beside the counts of each request, a file may hold the ids and gate weights of the first few."""
    history = dump.history
    if (name := arrays.find(*IDS)) is None:
        return dump
    if history.gate_sums is None and arrays.find(*GATES) and arrays.find("request_tokens"):
        sample = _from_ids(arrays, name, arrays.numbers(name), history.counts.shape[2])
        if np.array_equal(sample.history.counts, history.counts[: (known := len(sample.history))]):
            gate_sums: Array = np.full(history.counts.shape, np.nan, np.float32)
            gate_sums[:known] = sample.history.gate_sums
            note = f"Gate weights come from the first {known} of its {len(history)} requests."
            notes = (note,) if known < len(history) else ()
            return replace(
                dump, history=replace(history, gate_sums=gate_sums), top_k=sample.top_k, notes=notes
            )
    return replace(dump, notes=(f"The file's counts are used, and its {name} are not.",))
