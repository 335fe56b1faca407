"""The sender over both protocols, against a collector that is away and a relay that fails."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from moescope_hooks import Recorder
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.delivery.sender import first_window_s
from relay import running_relay
from support import Collector, free_port, wait_until

PICK = torch.tensor([[1]])
both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


def new_recorder(name, url, window_s=0.02):
    return Recorder(model=name, layers=1, experts=2, endpoint=url, window_s=window_s)


def url_of(collector, protocol):
    return collector.url if protocol == "http" else collector.grpc_url


def lost_picks(collector, name):
    (row,) = collector.rows(f"SELECT max(lost_picks) AS lost FROM moe_windows WHERE model = '{name}'")
    return row["lost"]


def retry_info_in_details():
    detail = Any()
    detail.Pack(RetryInfo())
    status = Status(code=StatusCode.RESOURCE_EXHAUSTED.value[0], details=[detail])
    return (("grpc-status-details-bin", status.SerializeToString()),)


@both_protocols
def test_an_hours_outage_gets_one_message_keeps_memory_flat_and_loses_nothing(
    tmp_path, name, messages, protocol, monkeypatch
):
    monkeypatch.setattr("moescope_hooks.counting.cpu.MAX_QUEUED_FOLDS", 4)  # so that it is full early
    ports = {"http": free_port(), "grpc": free_port()}
    url = f"{protocol}://127.0.0.1:{ports[protocol]}"
    recorder = Recorder(model=name, layers=58, experts=256, endpoint=url, window_s=0.005)
    ids = torch.arange(256).reshape(32, 8)

    def serve_for(windows):
        """Returns the bytes in use afterwards."""
        for _ in range(windows):
            with recorder.step():
                for layer in range(58):
                    recorder.record(layer, ids)
            tries = recorder._sender._backlog.failures
            wait_until(lambda: recorder._sender._backlog.failures > tries)  # noqa: B023
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    early, late = serve_for(10), serve_for(350)
    tracemalloc.stop()
    assert late - early < 350 * 58 * 256 / 20  # a kept window would take over a byte per expert

    with Collector(tmp_path, ports["http"], ports["grpc"]) as collector:
        recorder.close()
        assert (collector.counts(name, 58, 256) == 360).all()
        assert len(collector.trace(name)) <= 2 * 58 * 256  # the window that was tried, and the rest as one
        assert lost_picks(collector, name) == 0
    (message,) = messages()
    assert f"cannot reach the collector at {url}" in message
    assert "Connection refused" in message


@both_protocols
def test_closing_without_a_collector_is_bounded_and_says_so(name, messages, protocol):
    recorder = new_recorder(name, f"{protocol}://user:secret@127.0.0.1:{free_port()}", window_s=10)
    recorder.record(0, PICK)
    recorder.close(timeout_s=1)
    wait_until(lambda: not recorder._sender._courier.is_alive())
    (message,) = messages()
    assert "Connection refused" in message
    assert "within 1 s of closing, so the last counts are lost: 1 picks" in message
    assert "secret" not in message


@pytest.mark.parametrize("failure", [(503, b""), "hang"])
def test_a_goodbye_gets_one_try_and_no_message(collector, name, messages, monkeypatch, failure):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "999")
    with running_relay(collector, "http") as relay:
        relay.script, relay.otherwise = ["pass"], failure
        recorder = new_recorder(name, relay.url, window_s=0.2)
        recorder.record(0, PICK)
        wait_until(lambda: collector.counts(name, 1, 2).any())
        recorder.close(timeout_s=1000)
        assert len(relay.requests) == 2
    assert not messages()


def test_closing_reports_the_counts_behind_a_request_that_hangs(collector, name, messages):
    with running_relay(collector, "http") as relay:
        relay.otherwise = "hang"
        recorder = new_recorder(name, relay.url)
        recorder.record(0, PICK)
        wait_until(lambda: relay.requests)
        recorder.record(0, PICK)
        recorder.close(timeout_s=0.1)
    (message,) = messages()
    assert "(no reply yet) within 0.1 s of closing, so the last counts are lost: 2 picks" in message


def test_closing_neither_reads_the_device_itself_nor_waits_for_a_stuck_one(
    collector, name, messages, monkeypatch
):
    readers, unstuck, read = set(), threading.Event(), CpuCounter.read

    def stuck_read(*arguments, **options):
        readers.add(threading.current_thread())
        assert unstuck.wait(60)
        return read(*arguments, **options)

    with running_relay(collector, "http") as relay:
        relay.otherwise = "hang"
        recorder = new_recorder(name, relay.url)
        recorder.record(0, PICK)
        wait_until(lambda: relay.requests)
        monkeypatch.setattr(CpuCounter, "read", stuck_read)
        recorder.close(timeout_s=0.1)
        unstuck.set()
    wait_until(lambda: readers)
    assert threading.current_thread() not in readers
    assert "could not read the last counts within 0.1 s" in messages()[0]


@pytest.mark.parametrize(
    ("protocol", "failure"),
    [
        *[
            (protocol, each)
            for protocol in ("http", "grpc")
            for each in ("lose the reply", b"<p>Sign in</p>")
        ],
        *[("http", (status, b"")) for status in (307, 401, 404, 429, 500, 503)],
        *[("grpc", (StatusCode[code], ())) for code in ("UNAUTHENTICATED", "UNIMPLEMENTED", "INTERNAL")],
        ("grpc", (StatusCode.RESOURCE_EXHAUSTED, retry_info_in_details())),
        ("grpc", (StatusCode.RESOURCE_EXHAUSTED, (("google.rpc.retryinfo-bin", b""),))),
    ],
)
def test_a_window_is_resent_unchanged_and_counted_once(collector, name, protocol, failure):
    with running_relay(collector, protocol) as relay, new_recorder(name, relay.url) as recorder:
        relay.script = [failure] * 3
        recorder.record(0, PICK)
        wait_until(lambda: relay.requests)
        recorder.record(0, PICK)
        wait_until(lambda: len(relay.requests) >= 5)
    assert len({request.body for request in relay.requests[:4]}) == 1
    assert collector.counts(name, 1, 2).tolist() == [[0, 2]]


@both_protocols
def test_a_server_that_hangs_times_out(collector, name, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "0.5")
    with running_relay(collector, protocol) as relay, new_recorder(name, relay.url) as recorder:
        relay.script = ["hang"]
        recorder.record(0, PICK)
    assert collector.counts(name, 1, 2).tolist() == [[0, 1]]


@both_protocols
def test_a_collector_that_restarts_between_windows_causes_no_message(tmp_path, name, messages, protocol):
    ports = {"http": free_port(), "grpc": free_port()}
    with Collector(tmp_path, *ports.values()) as collector:
        recorder = new_recorder(name, url_of(collector, protocol), window_s=1000)
        recorder.record(0, PICK)
        recorder._sender._cut(last=False)
        recorder._sender._backlog.send()
    with Collector(tmp_path, *ports.values()) as collector:
        recorder.close()  # the goodbye's one try must not go to the old connection
        states = collector.rows("SELECT state FROM moe_windows ORDER BY timestamp")
    assert [row["state"] for row in states] == ["recording", "closed"]
    assert not messages()


def test_a_single_failure_is_not_worth_a_warning(collector, name, messages):
    with running_relay(collector, "http") as relay, new_recorder(name, relay.url) as recorder:
        relay.script = ["lose the reply"]
        recorder.record(0, PICK)
        wait_until(lambda: len(relay.requests) >= 2)
    assert not messages()


@pytest.mark.parametrize(
    ("protocol", "refusal"),
    [
        ("http", (400, b"")),
        ("http", (413, b"")),
        ("grpc", (StatusCode.INVALID_ARGUMENT, ())),
        ("grpc", (StatusCode.RESOURCE_EXHAUSTED, ())),
    ],
)
def test_refused_windows_are_counted_as_lost_and_block_no_other(collector, name, messages, protocol, refusal):
    with running_relay(collector, protocol) as relay, new_recorder(name, relay.url) as recorder:
        for lost in (1, 2, 3):
            relay.script = [refusal]
            recorder.record(0, PICK)
            wait_until(lambda: lost_picks(collector, name) == lost)  # noqa: B023
        recorder.record(0, PICK - 1)
    assert collector.counts(name, 1, 2).tolist() == [[1, 0]]
    assert [message.partition(" in ")[0] for message in messages()] == [
        "moescope has lost 1 picks",
        "moescope has lost 2 picks",  # each time the loss doubles
        "moescope has lost 3 picks",  # and at closing
    ]


@pytest.mark.parametrize("is_the_cause", [False, True])
def test_the_placement_of_a_rejected_window_is_sent_on_its_own(
    collector, name, select, messages, is_the_cause
):
    with running_relay(collector, "http") as relay, new_recorder(name, relay.url) as recorder:
        relay.script = [(413, b""), "pass", (413, b"") if is_the_cause else "pass"]
        recorder.set_placement([[1, 0]], gpus=2)
        recorder.record(0, PICK)
        wait_until(lambda: not relay.script)
        recorder.record(0, PICK - 1)
    assert collector.counts(name, 1, 2)[0, 0] == 1
    assert select("physical_to_logical", "moe_placements") == ([] if is_the_cause else [([1, 0],)])
    assert any("lost a change of placement" in message for message in messages()) == is_the_cause


@both_protocols
def test_a_partial_success_is_a_rejection(collector, name, messages, monkeypatch, protocol):
    with new_recorder(name, url_of(collector, protocol)) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr("moescope_schema.wire.VERSION", 99)
            recorder.record(0, PICK)
            wait_until(messages)
        recorder.record(0, PICK - 1)
    assert collector.counts(name, 1, 2).tolist() == [[1, 0]]
    assert lost_picks(collector, name) == 1
    (message,) = messages()
    assert "version 99 is not supported" in message


@both_protocols
@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_compressed_windows_arrive(collector, name, monkeypatch, protocol, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    with new_recorder(name, url_of(collector, protocol)) as recorder:
        recorder.record(0, PICK)
    assert collector.counts(name, 1, 2).tolist() == [[0, 1]]


def test_http_sent_to_the_grpc_port_gets_a_hint(collector, name, messages):
    recorder = new_recorder(name, collector.grpc_url.replace("grpc", "http"))
    recorder.record(0, PICK)
    wait_until(messages)
    recorder.close(timeout_s=0)
    assert "for a gRPC port, use a grpc:// address" in messages()[0]


@pytest.mark.parametrize("window_s", [10, 30])
def test_windows_end_clear_of_the_edges_of_spans(window_s):
    ends_s = np.array([now + first_window_s(now, window_s) for now in np.arange(1e9, 1e9 + 10, 0.01)])
    assert 0.29 < (ends_s % 10).min() < (ends_s % 10).max() < 9.71
    assert first_window_s(1e9, 0.5) == 0.5
