"""A window as the body of one OTLP log event. docs/wire-format.md is the specification."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from moescope_schema.window import Bucket, Source, Window, check_range, check_shape

EVENT_NAME = "moescope.window"
VERSION = 1
MAX_KEYS = 64


def encode(window: Window) -> dict[str, Any]:
    """The event's body, in plain Python types: the exporter would turn NumPy's into strings."""
    count_bytes = np.min_scalar_type(window.counts.max()).itemsize
    return {
        "version": VERSION,
        **asdict(window.source),
        "sequence": window.sequence,
        "start_unix_nano": window.start_ns,
        "end_unix_nano": window.end_ns,
        "experts": window.counts.shape[-1],
        "top_k": window.top_k,
        "buckets": [asdict(bucket) for bucket in window.buckets],
        "layer_ids": window.layer_ids.astype("<u2").tobytes(),
        "count_bytes": count_bytes,
        "counts": window.counts.astype(f"<u{count_bytes}").tobytes(),
        "gate_sums": window.gate_sums.astype("<f4").tobytes(),
        "steps": window.steps.astype("<u8").tobytes(),
        "timed_steps": window.timed_steps.astype("<u8").tobytes(),
        "time_ns": window.time_ns.astype("<u8").tobytes(),
    }


def decode(body: AnyValue) -> Window:
    """Raises ValueError, with the cause, for anything but a valid window."""
    fields = _Fields("the body", body)
    if (version := fields.get("version", "int")) != VERSION:
        raise ValueError(f"wire format version {version} is not supported; this release reads {VERSION}")
    if (count_bytes := fields.get("count_bytes", "int")) not in (1, 2, 4, 8):
        raise ValueError(f"count_bytes must be 1, 2, 4 or 8, not {count_bytes}")
    buckets = fields.get("buckets", "array").values
    layers = len(fields.get("layer_ids", "bytes")) // 2
    shape = (len(buckets), layers, fields.get("experts", "int"))
    check_shape(*shape)
    return Window(
        source=Source(
            fields.get("model", "string"), fields.get("gpu_id", "int"), fields.get("stream", "int")
        ),
        sequence=fields.get("sequence", "int"),
        start_ns=fields.get("start_unix_nano", "int"),
        end_ns=fields.get("end_unix_nano", "int"),
        top_k=fields.get("top_k", "int"),
        buckets=tuple(_decode_bucket(bucket) for bucket in buckets),
        layer_ids=fields.array("layer_ids", "<u2", layers),
        counts=fields.array("counts", f"<u{count_bytes}", *shape).astype(np.uint64),
        gate_sums=fields.array("gate_sums", "<f4", *shape),
        steps=fields.array("steps", "<u8", layers),
        timed_steps=fields.array("timed_steps", "<u8", layers),
        time_ns=fields.array("time_ns", "<u8", layers),
    )


def _decode_bucket(value: AnyValue) -> Bucket:
    labels = _Fields("a bucket", value)
    return Bucket(**{name: labels.get(name, "string") for name in vars(Bucket()) if name in labels})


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

    def array(self, key: str, dtype: str, *shape: int) -> NDArray[Any]:
        packed = self.get(key, "bytes")
        if len(packed) != (expected := math.prod(shape) * np.dtype(dtype).itemsize):
            raise ValueError(f"{key} has {len(packed)} bytes, but shape {list(shape)} needs {expected}")
        return np.frombuffer(packed, dtype).reshape(shape)
