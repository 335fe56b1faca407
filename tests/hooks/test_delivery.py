"""The sender, against a collector that is away, and a relay that fails in chosen ways."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from moescope_hooks import Recorder
from moescope_hooks.delivery.exporter import logs_url
from support import PROTOBUF, Collector, free_port, wait_until

PICK = torch.tensor([[1]])


@pytest.fixture(autouse=True)
def short_export_timeout(monkeypatch):
    """Below the exporter's first back-off, so that each failure comes straight back to the sender."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")


@pytest.fixture
def relay(collector):
    """Plays its `script`, an action per request, and then passes everything on to the collector."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.requests.append((body, self.headers))
            action = server.script.pop(0) if server.script else "pass"
            if action in ("pass", "lose the reply"):
                reply = collector.http.post("/v1/logs", content=body, headers=PROTOBUF)
                if action == "lose the reply":
                    return
                action = (reply.status_code, reply.content)
            self.send_response(action[0])
            self.end_headers()
            self.wfile.write(action[1])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def new_recorder(name, url, window_s=0.02):
    return Recorder(model=name, layers=1, experts=2, endpoint=url, window_s=window_s)


def test_an_outage_gets_one_message_and_loses_nothing(tmp_path, name, messages):
    port = free_port()
    recorder = new_recorder(name, f"http://127.0.0.1:{port}")
    for _ in range(50):
        recorder.record(0, PICK)
        time.sleep(0.01)
    wait_until(messages)
    with Collector(tmp_path, port) as collector:
        recorder.close()
        assert collector.counts(name, 1, 2).tolist() == [[0, 50]]
        assert len(collector.trace(name)) <= 2  # the window that was tried, and all the rest as one
    (message,) = messages()
    assert f"cannot reach the collector at http://127.0.0.1:{port}/v1/logs (Connection refused)" in message


def test_closing_without_a_collector_is_bounded_and_says_so(name, messages):
    recorder = new_recorder(name, f"http://user:secret@127.0.0.1:{free_port()}", window_s=10)
    recorder.record(0, PICK)
    recorder.close(timeout_s=0.5)
    wait_until(lambda: not recorder._sender._thread.is_alive())
    (message,) = messages()
    assert "(Connection refused) within 0.5 s of closing, so the last counts are lost" in message
    assert "secret" not in message


@pytest.mark.parametrize(
    "failure",
    ["lose the reply", (503, b""), (500, b""), (401, b""), (307, b""), (200, b"<html>Sign in</html>")],
)
def test_a_window_is_resent_unchanged_and_counted_once(collector, relay, name, failure):
    relay.script = [failure] * 3
    with new_recorder(name, relay.url) as recorder:
        recorder.record(0, PICK)
        wait_until(lambda: relay.requests)
        recorder.record(0, PICK)
        wait_until(lambda: len(relay.requests) == 5)
    assert len({body for body, _ in relay.requests[:4]}) == 1
    assert collector.counts(name, 1, 2).tolist() == [[0, 2]]


def test_a_rejected_window_is_reported_and_blocks_no_other(collector, name, messages, monkeypatch):
    with new_recorder(name, collector.url) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr("moescope_schema.wire.VERSION", 99)
            recorder.record(0, PICK)
            wait_until(messages)
        recorder.record(0, PICK - 1)
    assert collector.counts(name, 1, 2).tolist() == [[1, 0]]
    (message,) = messages()
    assert "lost 1 picks" in message
    assert "version 99 is not supported" in message


def test_the_environment_gives_the_address_token_and_headers(collector, relay, name, monkeypatch):
    monkeypatch.setenv("MOESCOPE_URL", relay.url)
    monkeypatch.setenv("MOESCOPE_TOKEN", "sesame")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "team=serving")
    with new_recorder(name, None) as recorder:
        recorder.record(0, PICK)
    ((_, headers),) = relay.requests
    assert (headers["authorization"], headers["team"]) == ("Bearer sesame", "serving")


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_compressed_windows_arrive(collector, name, monkeypatch, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    with new_recorder(name, collector.url) as recorder:
        recorder.record(0, PICK)
    assert collector.counts(name, 1, 2).tolist() == [[0, 1]]


def test_the_most_specific_address_wins(monkeypatch):
    assert logs_url(None) == "http://127.0.0.1:4318/v1/logs"
    for variable, value, url in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1/", "http://127.0.0.1:1/v1/logs"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "http://127.0.0.1:2/logs", "http://127.0.0.1:2/logs"),
        ("MOESCOPE_URL", "http://127.0.0.1:3", "http://127.0.0.1:3/v1/logs"),
    ]:
        monkeypatch.setenv(variable, value)
        assert logs_url(None) == url
    assert logs_url("http://127.0.0.1:4/v1/logs") == "http://127.0.0.1:4/v1/logs"
