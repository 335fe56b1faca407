"""Plain OTLP metrics and spans about single experts, as points. docs/wire-format.md has the names."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as metrics
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from moescope_collector.store.points import Labels, Point, Quantity
from moescope_schema.limits import MAX_COUNT, MAX_EXPERTS, MAX_LAYER_ID, check_range
from moescope_schema.window import Bucket, Source

SUMS = {
    "moe.expert.tokens": Quantity.TOKENS,
    "moe.expert.drops": Quantity.DROPS,
    "moe.expert.gate_weight": Quantity.GATE_WEIGHT,
}
DURATION = "moe.expert.duration"
METRICS = {*SUMS, DURATION}
SPAN = "moe.expert"
# How an error calls each quantity, and its largest value.
BOUNDS = {each: (each.name.lower(), 2**62 if each == Quantity.TIME_NS else MAX_COUNT) for each in Quantity}
WHOLE = (Quantity.TOKENS, Quantity.DROPS)
NS_PER_UNIT = {"": 1e9, "s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}

TEXT_LABELS = ("model", "revision", "replica", "role", "phase", "tenant", "request_id")
NUMBER_LABELS = ("experts", "top_k", "gpu_id", "rank", "ranks")
LABEL_KEYS = [f"moe.{name}" for name in TEXT_LABELS + NUMBER_LABELS]
CELL_KEYS = ("moe.layer", "moe.expert")

Attributes = dict[str, Any]


class Origin(NamedTuple):
    """A resource, or a scope within it. Its attributes are the defaults for each of its records."""

    identity: int
    attributes: Attributes  # only ours

    @classmethod
    def of(cls, resource: Any) -> "Origin":
        return cls(0, {})._with(resource.attributes)

    def within(self, scope: Any) -> "Origin":
        return self._with(scope.attributes, scope.name, scope.version)

    def _with(self, pairs: Iterable[KeyValue], *names: str) -> "Origin":
        own = _attributes(pairs)
        ours = {key: own[key] for key in (*LABEL_KEYS, *CELL_KEYS) if key in own}
        return Origin(_hash(self.identity, names, sorted(own.items())), self.attributes | ours)


class Instrument(NamedTuple):
    """What the points of a metric share. Reading it from the message for each would be slow."""

    name: str
    kind: str
    unit: str
    temporality: int

    @classmethod
    def of(cls, metric: metrics.Metric) -> "Instrument":
        kind = str(metric.WhichOneof("data"))
        temporality = getattr(getattr(metric, kind, None), "aggregation_temporality", 0)
        return cls(metric.name, kind, metric.unit, temporality)


def of_data_point(origin: Origin, instrument: Instrument, point: Any) -> Iterator[Point]:
    """Raises ValueError, with the cause, for a point that cannot be stored."""
    name, kind, unit, temporality = instrument
    expected = ("sum",) if name in SUMS else ("histogram", "exponential_histogram")
    if kind not in expected:
        raise ValueError(f"{name} must be a {expected[0]}, not a {kind}")
    if point.flags & metrics.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
        return
    own = _attributes(point.attributes)
    if own.get("otel.metric.overflow"):
        raise ValueError("the SDK merged series past its cardinality limit; raise that limit")
    if name in SUMS:
        values = {SUMS[name]: point.as_int or point.as_double}
    elif unit in NS_PER_UNIT and point.HasField("sum"):
        values = {Quantity.TIME_NS: point.sum * NS_PER_UNIT[unit], Quantity.CALLS: point.count}
    else:
        raise ValueError(f"{DURATION} needs a sum, in s, ms, us or ns")
    start_ns, time_ns, since_ns = point.start_time_unix_nano, point.time_unix_nano, 0
    if temporality == metrics.AGGREGATION_TEMPORALITY_CUMULATIVE:
        if start_ns > time_ns:
            raise ValueError("the record starts after it ends")
        since_ns = start_ns or 1
    elif temporality != metrics.AGGREGATION_TEMPORALITY_DELTA:
        raise ValueError(f"{name} must be delta or cumulative")
    # A counter that restarts has a new start time, and so is another series.
    series = _hash(origin.identity, sorted(own.items()), start_ns)
    yield from _points(origin.attributes | own, series, time_ns, since_ns, values)


def of_span(origin: Origin, span: Span) -> Iterator[Point]:
    attributes = origin.attributes | _attributes(span.attributes)
    if not (any(span.trace_id) and any(span.span_id)):
        raise ValueError("a span needs a trace id and a span id, or a resent one would count twice")
    tokens = _whole(attributes, "moe.tokens")
    values: dict[Quantity, float] = {
        Quantity.TOKENS: tokens,
        Quantity.DROPS: _whole(attributes, "moe.drops", 0),
        Quantity.TIME_NS: span.end_time_unix_nano - span.start_time_unix_nano,
        Quantity.CALLS: 1,
    }
    if (gate_score := attributes.get("moe.gate_score")) is not None:
        if type(gate_score) not in (int, float):
            raise ValueError("moe.gate_score must be a number")
        values[Quantity.GATE_WEIGHT] = gate_score * tokens
    yield from _points(attributes, _hash(span.trace_id, span.span_id), span.end_time_unix_nano, 0, values)


def _points(
    attributes: Attributes, series: int, time_ns: int, since_ns: int, values: dict[Quantity, float]
) -> Iterator[Point]:
    labels = _labels(*map(attributes.get, LABEL_KEYS))
    layer, expert = _whole(attributes, "moe.layer"), _whole(attributes, "moe.expert")
    check_range("moe.layer", layer, 0, MAX_LAYER_ID)
    check_range("moe.expert", expert, 0, labels.experts - 1)
    for quantity, value in values.items():
        name, largest = BOUNDS[quantity]
        check_range(name, value, 0, largest)
        if quantity in WHOLE and value % 1:
            raise ValueError(f"{name} must be a whole number, not {value}")
        yield Point(labels, time_ns, series ^ quantity, layer, expert, quantity, since_ns, value)


@lru_cache(maxsize=1024, typed=True)
def _labels(*values: Any) -> Labels:
    given = {key: value for key, value in zip(LABEL_KEYS, values, strict=True) if value is not None}
    if "moe.model" not in given:
        raise ValueError("the attribute moe.model is missing")
    text: Attributes = {name: str(given[f"moe.{name}"]) for name in TEXT_LABELS if f"moe.{name}" in given}
    bucket = Bucket(**{name: text.pop(name) for name in vars(Bucket()) if name in text})
    experts, top_k, rank = (
        _whole(given, "moe.experts"),
        _whole(given, "moe.top_k", 0),
        _whole(given, "moe.rank", 0),
    )
    check_range("moe.experts", experts, 1, MAX_EXPERTS)
    check_range("moe.top_k", top_k, 0, experts)
    numbers: Attributes = {
        "gpu_id": _whole(given, "moe.gpu_id", 0),
        "ranks": _whole(given, "moe.ranks", rank + 1),
    }
    source = Source(stream=0, rank=rank, **numbers | text)
    stream = _hash(sorted((key, str(value)) for key, value in given.items()))
    return Labels(replace(source, stream=stream), bucket, experts, top_k)


def _whole(attributes: Attributes, key: str, default: int | None = None) -> int:
    """Text will do, since OTEL_RESOURCE_ATTRIBUTES can give nothing else."""
    if type(value := attributes.get(key, default)) is int:
        return value
    if value is None:
        raise ValueError(f"the attribute {key} is missing")
    if type(value) is float and value.is_integer():
        return int(value)
    if type(value) is str and value.isdecimal() and len(value) < 20:
        return int(value)
    raise ValueError(f"{key} must be a whole number, not {value!r:.40}")


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    attributes = {}
    for pair in pairs:
        value = pair.value
        if kind := value.WhichOneof("value"):
            is_nested = kind in ("array_value", "kvlist_value")
            attributes[pair.key] = value.SerializeToString() if is_nested else getattr(value, kind)
    return attributes


def _hash(*parts: object) -> int:
    """63 bits, the same in every collector and every release."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1
