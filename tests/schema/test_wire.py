from contextlib import suppress
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from moescope_schema import wire
from moescope_schema.limits import MAX_COUNT
from moescope_schema.window import Audit, Bucket, Placement, Source, Status
from support import make_window, otlp_request

labels = st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" "), max_size=20)
PLACEMENT = {
    "since_unix_nano": 0,
    "gpus": 1,
    "slots": 3,
    "layer_ids": bytes(2),
    "physical_to_logical": bytes(12),
}


def over_the_wire(body):
    request = ExportLogsServiceRequest.FromString(otlp_request(body))
    return wire.decode(request.resource_logs[0].scope_logs[0].log_records[0].body)


@st.composite
def windows(draw):
    shape = draw(array_shapes(min_dims=3, max_dims=3, max_side=5))
    largest = draw(st.sampled_from([255, 256, 2**16, 2**32, MAX_COUNT]))
    scores = st.floats(width=32, allow_infinity=False)

    def counts(*shape):
        return arrays(np.uint64, shape, elements=st.integers(0, largest))

    layer_ids = arrays(np.uint16, shape[1], unique=True)
    experts = arrays(np.int32, (shape[1], 6), elements=st.integers(-1, shape[2] - 1))
    placements = st.builds(Placement, st.integers(0, 10**18), st.sampled_from([1, 2, 6]), layer_ids, experts)
    optional = {
        "status": st.builds(Status, st.sampled_from(["closed", "fault"]), labels, st.integers(0, 2**63 - 1)),
        "audit": st.builds(Audit, *[counts(shape[1])] * 6),
        "placements": st.lists(placements, max_size=2).map(tuple),
        "shared_experts": st.integers(0, 4),
        "drops": counts(*shape),
        "slot_counts": counts(shape[1], 6),
        "expert_time_ns": counts(*shape[1:]),
        "router_probabilities": arrays(np.float32, shape[1:], elements=scores),
        "router_biases": arrays(np.float32, shape[1:], elements=scores),
    }
    return make_window(
        "any",
        draw(counts(*shape)),
        **draw(st.fixed_dictionaries({}, optional=optional)),
        source=Source(
            *draw(st.tuples(labels.filter(bool), st.integers(0, 2**32 - 1), st.integers(0, 2**63 - 1))),
            *draw(
                st.tuples(labels, labels, st.integers(0, 7), st.just(8), st.sampled_from(["target", "draft"]))
            ),
        ),
        sequence=draw(st.integers(0, 2**63 - 1)),
        buckets=tuple(draw(st.builds(Bucket, labels, labels, labels)) for _ in range(shape[0])),
        layer_ids=draw(layer_ids),
        gate_sums=draw(arrays(np.float32, shape, elements=scores)),
        steps=draw(st.integers(1, 1000)),
    )


@given(windows())
def test_a_window_arrives_unchanged(window):
    np.testing.assert_equal(asdict(over_the_wire(wire.encode(window))), asdict(window))


@pytest.mark.parametrize(("largest", "width"), [(255, 1), (256, 2), (2**16, 4), (2**32, 8)])
def test_counts_take_the_narrowest_width(largest, width):
    body = wire.encode(make_window("m", [[1, largest]]))
    assert body["counts"] == (1).to_bytes(width, "little") + largest.to_bytes(width, "little")


def test_unknown_keys_are_ignored():
    assert over_the_wire(wire.encode(make_window("m", [[1, 2]])) | {"later": [1]}).counts.sum() == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2 is not supported"),
        ({"counts": b"\x01"}, r"counts has 1 bytes, but shape \[1, 2, 2\] needs 4"),
        ({"counts": "1234"}, "counts must be of type bytes_value"),
        ({"count_bytes": 3}, "count_bytes must be"),
        ({"count_bytes": 8, "counts": b"\xff" * 32}, "a count must be"),
        ({"experts": 10**9}, "experts must be from"),
        ({"experts": 65535, "layer_ids": bytes(2048)}, "buckets x layers x experts"),
        ({"layer_ids": bytes(4)}, "a layer twice"),
        ({"buckets": [{}] * 1025}, "number of buckets"),
        ({"buckets": ["decode"]}, "a bucket must be a key-value list"),
        ({"model": ""}, "must not be empty"),
        ({"model": "\x1b[2J"}, "printable"),
        ({"model": "m" * 257}, "length of model"),
        ({"mirror": True}, "a mirror must send no counts"),
        ({"rank": 1}, "rank must be from 0 to 0"),
        ({"state": "fine"}, "state must be one of"),
        ({"tokens": bytes(16)}, "padding_tokens is missing"),
        ({"slot_counts": bytes(4)}, "slots is missing"),
        ({"drops": bytes(3)}, "drops has 3 bytes"),
        ({"placements": [{}] * 65}, "number of placements"),
        ({"placements": [PLACEMENT | {"gpus": 2}]}, "3 slots do not divide over 2 GPUs"),
        ({"placements": [PLACEMENT | {"physical_to_logical": b"\2\0\0\0" * 3}]}, "an expert in a placement"),
        ({"gpu_id": -1}, "gpu_id must be"),
        ({"end_unix_nano": 5}, "start time"),
        ({"steps": bytes(16)}, "timed_steps exceeds steps"),
        ({"gate_sums": np.full(4, np.inf, "<f4").tobytes()}, "infinity"),
    ],
)
def test_a_bad_window_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        over_the_wire(wire.encode(make_window("m", [[1, 2], [3, 4]])) | change)


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(wire.encode(make_window("m", [[1]])))),
    st.none()
    | st.integers(-(2**63), 2**63 - 1)
    | st.binary(max_size=16)
    | labels
    | st.lists(labels, max_size=2),
)
def test_any_value_under_any_key_is_refused_or_read_faithfully(key, value):
    with suppress(ValueError):
        window = over_the_wire(wire.encode(make_window("m", [[1, 2]])) | {key: value})
        assert wire.encode(window)[key] == value
