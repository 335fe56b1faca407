"""Damaged requests, in both encodings: each is refused or stored, and none raises anything else."""

import time
from contextlib import closing, suppress

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from moescope_collector.receivers import encodings
from moescope_collector.receivers.intake import Intake
from moescope_collector.receivers.otlp import SIGNALS
from moescope_collector.store.clickhouse import Store
from moescope_schema import wire
from moescope_schema.window import Audit, Placement
from support import make_window, otlp_request

NOW = time.time_ns()
CELL = [
    {"key": f"moe.{key}", "value": {"intValue": value}}
    for key, value in {
        "model": 1,
        "experts": 2,
        "layer": 0,
        "expert": 1,
        "tokens": 3,
        "gate_score": 1,
    }.items()
]
POINT = {"attributes": CELL, "startTimeUnixNano": NOW - 10**9, "timeUnixNano": NOW}
METRICS = [
    {
        "name": "moe.expert.tokens",
        "sum": {"aggregationTemporality": 2, "dataPoints": [POINT | {"asDouble": 5}]},
    },
    {
        "name": "moe.expert.duration",
        "histogram": {"aggregationTemporality": 1, "dataPoints": [POINT | {"sum": 1, "count": 1}]},
    },
]
SPAN = {
    "name": "moe.expert",
    "traceId": "1111",
    "spanId": "2222",
    "endTimeUnixNano": NOW,
    "startTimeUnixNano": NOW,
}
ONE, PAIR = np.ones(1, np.uint64), np.ones((1, 2), np.uint64)
WINDOW = make_window(
    "m",
    [[1, 2]],
    audit=Audit(*[ONE] * 6),
    drops=PAIR[None],
    slot_counts=PAIR,
    expert_time_ns=PAIR,
    router_probabilities=PAIR.astype(np.float32),
    placements=(Placement(0, 1, np.zeros(1, np.uint16), np.zeros((1, 2), np.int32)),),
)
SOUND = {
    "logs": json_format.MessageToDict(SIGNALS[0].request.FromString(otlp_request(wire.encode(WINDOW)))),
    "metrics": {"resourceMetrics": [{"scopeMetrics": [{"metrics": METRICS}]}]},
    "traces": {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN | {"attributes": CELL}]}]}]},
}
ODD_TEXT = [b"-1", b"1e999", b"9" * 400, b"null", b"[]", b'"\\ud83d"', b"NaN", b"\xff" * 9 + b"\x01"]
damage = st.lists(
    st.tuples(st.randoms(), st.integers(0, 4), st.binary(max_size=4) | st.sampled_from(ODD_TEXT)), max_size=2
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("fuzz"))) as store:
        store.writer._interval_s = 0
        yield store


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
@settings(max_examples=150)
@given(is_json=st.booleans(), damage=damage)
def test_a_damaged_request_is_refused_or_stored(store, signal, is_json, damage):
    message = json_format.ParseDict(SOUND[signal.name], signal.request())
    body = bytearray(
        json_format.MessageToJson(message, indent=None).encode() if is_json else message.SerializeToString()
    )
    for random, cut, patch in damage:
        at = random.randrange(len(body))
        body[at : at + (cut or len(patch))] = patch
    intake, parse = Intake(store, signal), encodings.from_json if is_json else encodings.from_protobuf
    with suppress(encodings.RefusedError):
        if stored := intake.take(parse(bytes(body), signal.request)):
            stored.result()
        assert intake.reply().SerializeToString() == b"" or damage
    assert store.writer.problem is None
