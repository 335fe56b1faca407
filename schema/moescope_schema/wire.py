"""A window as the body of one OTLP log event. docs/wire-format.md is the specification."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from moescope_schema.limits import MAX_EXPERTS, MAX_PLACEMENTS, check_range, check_shape
from moescope_schema.window import Audit, Bucket, Placement, Source, Status, Window

EVENT_NAME = "moescope.window"
VERSION = 1
MAX_KEYS = 64

COUNT = "count"  # unsigned, and `count_bytes` wide
# Each array's element and axes: Buckets, Layers, Experts, Slots.
ARRAYS = {
    "layer_ids": ("<u2", "L"),
    "counts": (COUNT, "BLE"),
    "gate_sums": ("<f4", "BLE"),
    "steps": ("<u8", "L"),
    "timed_steps": ("<u8", "L"),
    "time_ns": ("<u8", "L"),
}
OPTIONAL_ARRAYS = {
    "drops": (COUNT, "BLE"),
    "slot_counts": (COUNT, "LS"),
    "expert_time_ns": ("<u8", "LE"),
    "expert_calls": ("<u8", "LE"),
    "router_probabilities": ("<f4", "LE"),
    "router_biases": ("<f4", "LE"),
}
AUDIT_ARRAYS = [field.name for field in dataclasses.fields(Audit)]
OTLP_KINDS: dict[object, str] = {str: "string", int: "int", bool: "bool"}

Record = TypeVar("Record", Source, Status, Bucket)


def encode(window: Window) -> dict[str, Any]:
    """The event's body, in plain Python types: the exporter would turn NumPy's into strings."""
    count_bytes = np.min_scalar_type(window.largest_count).itemsize
    body = {
        "version": VERSION,
        **vars(window.source),
        **vars(window.status),
        "sequence": window.sequence,
        "start_unix_nano": window.start_ns,
        "end_unix_nano": window.end_ns,
        "experts": window.experts,
        "shared_experts": window.shared_experts,
        "top_k": window.top_k,
        "buckets": [dict(vars(bucket)) for bucket in window.buckets],
        "count_bytes": count_bytes,
    }
    for key, (element, _) in (ARRAYS | OPTIONAL_ARRAYS).items():
        if (array := getattr(window, key)) is not None:
            body[key] = _packed(array, f"<u{count_bytes}" if element == COUNT else element)
    if window.audit:
        body |= {key: _packed(array, "<u8") for key, array in vars(window.audit).items()}
    if window.slot_counts is not None:
        body["slots"] = window.slot_counts.shape[1]
    if window.placements:
        body["placements"] = [_encode_placement(placement) for placement in window.placements]
    return body


def decode(body: AnyValue) -> Window:
    """Raises ValueError, with the cause, for anything but a valid window."""
    fields = _Fields("the body", body)
    if (version := fields.get("version", "int")) != VERSION:
        raise ValueError(f"wire format version {version} is not supported; this release reads {VERSION}")
    buckets = fields.get("buckets", "array").values
    sizes = {"B": len(buckets), "L": fields.layers(), "E": fields.get("experts", "int")}
    check_shape(*sizes.values())
    if "slot_counts" in fields:
        sizes["S"] = fields.slots()
    placements = fields.get("placements", "array").values if "placements" in fields else []
    check_range("the number of placements", len(placements), 0, MAX_PLACEMENTS)
    has_audit = any(key in fields for key in AUDIT_ARRAYS)
    return Window(
        source=fields.record(Source),
        status=fields.record(Status),
        sequence=fields.get("sequence", "int"),
        start_ns=fields.get("start_unix_nano", "int"),
        end_ns=fields.get("end_unix_nano", "int"),
        top_k=fields.get("top_k", "int"),
        shared_experts=fields.get("shared_experts", "int") if "shared_experts" in fields else 0,
        buckets=tuple(_Fields("a bucket", bucket).record(Bucket) for bucket in buckets),
        audit=Audit(*(fields.array(key, "<u8", sizes["L"]) for key in AUDIT_ARRAYS)) if has_audit else None,
        placements=tuple(_decode_placement(_Fields("a placement", each)) for each in placements),
        **_decode_arrays(fields, sizes),
    )


def _packed(array: NDArray[Any], dtype: str) -> bytes:
    return array.astype(dtype, copy=False).tobytes()


def _decode_arrays(fields: "_Fields", sizes: dict[str, int]) -> dict[str, Any]:
    if (count_bytes := fields.get("count_bytes", "int")) not in (1, 2, 4, 8):
        raise ValueError(f"count_bytes must be 1, 2, 4 or 8, not {count_bytes}")
    arrays = {}
    for key, (element, axes) in (ARRAYS | OPTIONAL_ARRAYS).items():
        if key in ARRAYS or key in fields:
            dtype = f"<u{count_bytes}" if element == COUNT else element
            array = fields.array(key, dtype, *(sizes[axis] for axis in axes))
            arrays[key] = array.astype(np.uint64) if element == COUNT else array
    return arrays


def _encode_placement(placement: Placement) -> dict[str, Any]:
    return {
        "since_unix_nano": placement.since_ns,
        "gpus": placement.gpus,
        "slots": placement.physical_to_logical.shape[1],
        "layer_ids": _packed(placement.layer_ids, "<u2"),
        "physical_to_logical": _packed(placement.physical_to_logical, "<i4"),
    }


def _decode_placement(fields: "_Fields") -> Placement:
    return Placement(
        since_ns=fields.get("since_unix_nano", "int"),
        gpus=fields.get("gpus", "int"),
        layer_ids=fields.array("layer_ids", "<u2", fields.layers()),
        physical_to_logical=fields.array("physical_to_logical", "<i4", fields.layers(), fields.slots()),
    )


class _Fields:
    """Typed access to an OTLP key-value list. Keys that nobody asks for are ignored."""

    def __init__(self, name: str, value: AnyValue) -> None:
        if not value.HasField("kvlist_value"):
            raise ValueError(f"{name} must be a key-value list")
        check_range(f"the number of keys in {name}", len(value.kvlist_value.values), 0, MAX_KEYS)
        self._values = {pair.key: pair.value for pair in value.kvlist_value.values}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, kind: str) -> Any:
        if key not in self:
            raise ValueError(f"{key} is missing")
        if (found := self._values[key].WhichOneof("value")) != f"{kind}_value":
            raise ValueError(f"{key} must be of type {kind}_value, not {found}")
        return getattr(self._values[key], found)

    def record(self, kind: type[Record]) -> Record:
        """A key for each of the dataclass's fields. Those with a default may be absent."""
        build: Callable[..., Record] = kind
        return build(
            **{
                field.name: self.get(field.name, OTLP_KINDS[field.type])
                for field in dataclasses.fields(kind)
                if field.name in self or field.default is dataclasses.MISSING
            }
        )

    def layers(self) -> int:
        return len(self.get("layer_ids", "bytes")) // 2

    def slots(self) -> int:
        slots: int = self.get("slots", "int")
        check_range("slots", slots, 1, MAX_EXPERTS)
        return slots

    def array(self, key: str, dtype: str, *shape: int) -> NDArray[Any]:
        packed = self.get(key, "bytes")
        if len(packed) != (expected := math.prod(shape) * np.dtype(dtype).itemsize):
            raise ValueError(f"{key} has {len(packed)} bytes, but shape {list(shape)} needs {expected}")
        return np.frombuffer(packed, dtype).reshape(shape)
