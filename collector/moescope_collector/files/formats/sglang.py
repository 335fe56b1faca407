"""The dumps of SGLang's expert distribution recorder.

Modes `stat` and `stat_approx` write one file with `logical_count`. Modes `per_pass` and `per_token` write
a file for each rank, with a record for each forward pass, counted by physical slot.
"""

import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from moescope_collector.analysis.history import History
from moescope_collector.errors import UserError
from moescope_collector.files import checks
from moescope_collector.files.arrays import UNNAMED
from moescope_collector.files.arrays.named import Arrays, from_arrays
from moescope_collector.files.checks import Array, check_numbers, place_in
from moescope_collector.files.dump import Dump, untimed
from moescope_collector.files.formats.json_file import from_lists
from moescope_collector.files.formats.torch_file import Tensor, TorchFile
from moescope_schema.limits import MAX_EXPERTS

SLOT_MAP, SLOT_COUNTS = "last_physical_to_logical_map", "global_physical_count"
PHASES = {1: "prefill", 2: "decode"}  # SGLang's ForwardMode; its other modes may hold both
ONE_RANK = "This is the dump of one rank. If there are more, put them in a folder and give that."


def from_torch(file: TorchFile, experts: int | None) -> Dump:
    if has_records(file):
        return from_records([file], experts)
    named = file.content if isinstance(file.content, dict) else {UNNAMED: file.content}
    names = [name for name in named if isinstance(name, str)]
    return from_arrays(Arrays({name: partial(_array, file, name, named[name]) for name in names}), experts)


def has_records(file: TorchFile) -> bool:
    return isinstance(file.content, dict) and isinstance(file.content.get("records"), list)


def from_records(files: Iterable[TorchFile], experts: int | None) -> Dump:
    """Adds up the ranks of each pass. Ranks that routed the same tokens count once."""
    passes: dict[int, Array] = {}
    phases: dict[int, set[str]] = {}
    seen: set[tuple[int, int]] = set()
    shape, ranks = None, 0
    for file in files:
        ranks += 1
        earlier_ranks = frozenset(seen)
        for pass_id, phase, counts in _passes(file):
            if (shape := shape or counts.shape) != counts.shape:
                raise UserError(
                    f"its dumps differ in layers and experts: {list(shape)} and {list(counts.shape)}."
                )
            key = (pass_id, zlib.crc32(counts.data))
            seen.add(key)
            if key not in earlier_ranks and counts.any():
                passes[pass_id] = passes.get(pass_id, 0) + counts
                phases.setdefault(pass_id, set()).add(phase)
                checks.check_shape(len(passes), *shape)
    if shape is None or not passes:
        raise UserError("its records are missing or all zero: no routing was recorded.")
    if experts not in (None, shape[1]):
        raise UserError(f"it has {shape[1]} experts per layer, not {experts}.")
    order = sorted(passes)
    labels = np.array([min(phases[each]) if len(phases[each]) == 1 else "" for each in order])
    grids = np.stack([passes.pop(each) for each in order])
    history = History(untimed(len(order)), np.arange(shape[0]), grids)
    return Dump(history, phases=labels if any(labels) else None, notes=(ONE_RANK,) if ranks == 1 else ())


def _passes(file: TorchFile) -> Iterator[tuple[int, str, Array]]:
    """Each record's pass, phase and logical counts `[layers, experts]`."""
    records = file.content["records"]
    slot_map = _array(file, SLOT_MAP, file.content.get(SLOT_MAP))
    if slot_map.ndim != 2 or not slot_map.size or slot_map.dtype.kind not in "iuf":
        raise UserError(f"{SLOT_MAP} must be numbers of shape [layers, slots].")
    checks.check_shape(len(records), *slot_map.shape)
    axes = ("layer", "slot")
    check_numbers(slot_map, place_in(SLOT_MAP, slot_map.shape, axes), high=MAX_EXPERTS - 1, whole=True)
    layers, experts = len(slot_map), int(slot_map.max()) + 1
    checks.check_shape(len(records), layers, experts)
    cells = (slot_map.astype(np.intp) + np.arange(layers)[:, None] * experts).ravel()
    for index, record in enumerate(records):
        name = f"{SLOT_COUNTS} of record {index}"
        fields = record if isinstance(record, dict) else {}
        counts = _array(file, name, fields.get(SLOT_COUNTS))
        if counts.shape != slot_map.shape or counts.dtype.kind not in "iuf":
            raise UserError(
                f"{name} has shape {list(counts.shape)}, but {SLOT_MAP} has {list(slot_map.shape)}."
            )
        check_numbers(counts, place_in(name, counts.shape, axes), whole=True)
        pass_id, mode = fields.get("forward_pass_id"), fields.get("forward_mode")
        yield (
            pass_id if isinstance(pass_id, int) else index,
            PHASES.get(mode, "") if isinstance(mode, int) else "",
            np.bincount(cells, counts.ravel(), layers * experts).reshape(layers, experts),
        )


def _array(file: TorchFile, name: str, value: Any) -> Array:
    if value is None:
        raise UserError(f"{name} is missing.")
    return file.array(value) if isinstance(value, Tensor) else from_lists(name, value)
