"""OTLP over gRPC, sent by OpenTelemetry's own exporter and by a bare channel."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import Resource

from moescope_collector.api import grpc_ingest
from moescope_collector.api.access import Access
from moescope_collector.api.grpc_ingest import running_grpc
from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES
from moescope_collector.receivers.otlp import MAX_WINDOWS
from moescope_collector.store.clickhouse import Store
from moescope_schema import wire
from moescope_schema.addresses import api_url
from support import MOESCOPE, environment, free_port, make_window, moescope, only_message, otlp_request

EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


def export(url, request, token=None, host=None, compression=None):
    options = [("grpc.enable_http_proxy", 0)] + ([("grpc.default_authority", host)] if host else [])
    with grpc.insecure_channel(urlsplit(url).netloc, options, compression) as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return ExportLogsServiceResponse.FromString(channel.unary_unary(EXPORT)(request, 60, metadata))


def refusal(*arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        export(*arguments, **options)
    return raised.value.code()


def test_the_standard_exporter_delivers_and_a_resend_over_http_counts_once(collector, name):
    window = make_window(name, [[3, 0], [1, 2]])
    record = LogRecord(event_name=wire.EVENT_NAME, body=wire.encode(window))
    exporter = OTLPLogExporter(urlsplit(collector.grpc_url).netloc, insecure=True)
    result = exporter.export([ReadableLogRecord(record, Resource.get_empty())])
    exporter.shutdown()
    assert result == LogRecordExportResult.SUCCESS
    assert collector.counts(name, 2, 2).tolist() == [[3, 0], [1, 2]]
    collector.send(window)
    assert collector.counts(name, 2, 2).tolist() == [[3, 0], [1, 2]]


def test_a_bad_window_is_rejected_alone(collector, name):
    reply = export(collector.grpc_url, otlp_request("no window", wire.encode(make_window(name, [[5]]))))
    assert reply.partial_success.rejected_log_records == 1
    assert collector.counts(name, 1, 1).tolist() == [[5]]


def test_an_empty_request_succeeds_and_a_broken_one_is_invalid(collector):
    assert not export(collector.grpc_url, b"").HasField("partial_success")
    assert refusal(collector.grpc_url, b"\xff\xff") == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_the_size_limit_is_that_of_http(collector, compression):
    fits, too_large = (otlp_request(bytes(MAX_REQUEST_BYTES + n), event_name="other") for n in (-1000, 0))
    assert not export(collector.grpc_url, fits, compression=compression).HasField("partial_success")
    assert (
        refusal(collector.grpc_url, too_large, compression=compression) == grpc.StatusCode.RESOURCE_EXHAUSTED
    )


def test_too_many_windows_are_refused_whole(collector):
    request = otlp_request(*[""] * (MAX_WINDOWS + 1))
    assert refusal(collector.grpc_url, request) == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_request_under_another_host_name_needs_a_token(collector):
    for token in (None, "wrong"):
        assert refusal(collector.grpc_url, b"", token, "proxy.example") == grpc.StatusCode.UNAUTHENTICATED
    for token in (collector.token, (collector.data / "ingest-token").read_text().strip()):
        export(collector.grpc_url, b"", token, "proxy.example")


def test_off_loopback_a_token_is_needed_and_a_failed_write_asks_for_a_retry(test_server, tmp_path):
    url, body = f"grpc://127.0.0.1:{free_port()}", otlp_request(wire.encode(make_window("m", [[1]])))
    with (
        closing(Store.open(test_server.url, tmp_path)) as store,
        running_grpc(store, Access("owner", "ingest", on_loopback=False), urlsplit(url).netloc, 0),
    ):
        test_server.faults.append(("INSERT", "refuse"))
        assert refusal(url, body) == grpc.StatusCode.UNAUTHENTICATED
        assert refusal(url, body, "ingest") == grpc.StatusCode.UNAVAILABLE


@pytest.fixture
def own_url(test_server, tmp_path):
    """Of a port in this process, whose limits a test can change."""
    url = f"grpc://127.0.0.1:{free_port()}"
    with (
        closing(Store.open(test_server.url, tmp_path)) as store,
        running_grpc(store, Access("owner", "ingest", on_loopback=True), urlsplit(url).netloc, 0),
    ):
        yield url


def test_requests_wait_unread_while_others_fill_the_budget(own_url, test_server, monkeypatch):
    monkeypatch.setattr(grpc_ingest, "SEAT_WAIT_S", 0.1)
    window = otlp_request(wire.encode(make_window("m", [[1]])))
    large = window + otlp_request(bytes(MAX_REQUEST_BYTES * 7 // 8), event_name="other")
    is_storing, may_finish = threading.Event(), threading.Event()
    test_server.faults.append(("INSERT INTO .?layer_loads", lambda: (is_storing.set(), may_finish.wait(60))))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(export, own_url, large)
        assert is_storing.wait(60)
        code = refusal(own_url, window)
        may_finish.set()
        assert (code, first.result()) == (grpc.StatusCode.UNAVAILABLE, export(own_url, window))


def test_senders_that_stall_lose_their_places(own_url, monkeypatch):
    monkeypatch.setattr(grpc_ingest, "BODY_WAIT_S", 0.1)
    done = threading.Event()
    with grpc.insecure_channel(urlsplit(own_url).netloc, [("grpc.enable_http_proxy", 0)]) as channel:
        stalled = [channel.stream_unary(EXPORT).future(iter(done.wait, True), 60) for _ in range(6)]
        codes = {each.code() for each in stalled}
        done.set()
    monkeypatch.undo()
    assert codes == {grpc.StatusCode.CANCELLED}
    assert not export(own_url, b"").HasField("partial_success")


def test_the_port_is_never_shared(collector, tmp_path):
    port = urlsplit(collector.grpc_url).port
    message = only_message(moescope(tmp_path, "serve", "--port", "0", "--grpc-port", str(port)))
    assert f"port {port}: Address already in use. See --host and --grpc-port" in message
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port), reuse_port=True)


def test_a_collector_on_another_port_leaves_the_default_grpc_port_alone(tmp_path):
    settings = environment(tmp_path, MOESCOPE_URL="grpc://127.0.0.1:1")
    command = [*MOESCOPE, "serve", "--port", "0"]
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
        banner = process.stdout.readline()
        process.terminate()
        process.communicate()
    assert "with no --grpc-port" in banner


def test_commands_turn_a_grpc_address_into_the_http_one_or_say_that_they_cannot(collector):
    assert api_url("grpc://collector:4317") == api_url("grpc://collector") == "http://collector:4318"
    assert api_url("grpcs://[::1]:4317") == "https://[::1]:4318"
    message = only_message(collector.run("hot", MOESCOPE_URL=collector.grpc_url))
    assert "is a gRPC address, and this needs the collector's HTTP address" in message
