"""Addresses, headers, proxies and TLS."""

import base64
import select
import socket
import sys
import threading

import pytest
import torch
import trustme
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from moescope_hooks import Recorder
from moescope_hooks.delivery.destination import for_metrics, for_windows
from relay import Tls, running_relay
from support import free_port, wait_until

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture
def otlp(monkeypatch):
    def set_variables(**values):
        for key, value in values.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{key}", str(value))

    return set_variables


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca")
    for owner, *names in (("server", "127.0.0.1", "collector.invalid"), ("client", "engine.example")):
        issued = authority.issue_cert(*names)
        issued.cert_chain_pems[0].write_to_path(folder / owner)
        issued.private_key_pem.write_to_path(folder / f"{owner}-key")
    return folder


def one_pick(name, endpoint=None, window_s=0.02):
    recorder = Recorder(model=name, layers=1, experts=1, endpoint=endpoint, window_s=window_s)
    recorder.record(0, torch.tensor([[0]]))
    return recorder


def test_the_most_specific_address_wins(monkeypatch):
    assert for_windows(None).url == "http://127.0.0.1:4318/v1/logs"
    for variable, value, url in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1/", "http://127.0.0.1:1/v1/logs"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "http://127.0.0.1:2/logs/", "http://127.0.0.1:2/logs/"),
        ("MOESCOPE_URL", "http://127.0.0.1:3", "http://127.0.0.1:3/v1/logs"),
    ]:
        monkeypatch.setenv(variable, value)
        assert for_windows(None).url == url
    assert for_windows("http://127.0.0.1:4/v1/logs").url == "http://127.0.0.1:4/v1/logs"


@pytest.mark.parametrize(
    ("endpoint", "variables", "url"),
    [
        (None, {"PROTOCOL": "grpc"}, "grpc://127.0.0.1:4317"),
        (None, {"PROTOCOL": "grpc", "LOGS_PROTOCOL": "http/protobuf"}, "http://127.0.0.1:4318/v1/logs"),
        (None, {"LOGS_PROTOCOL": "grpc", "ENDPOINT": "http://relay:9"}, "grpc://relay:9"),
        (None, {"PROTOCOL": "grpc", "ENDPOINT": "https://relay", "INSECURE": "true"}, "grpcs://relay:443"),
        (None, {"PROTOCOL": "grpc", "ENDPOINT": "relay:9"}, "grpcs://relay:9"),
        (None, {"PROTOCOL": "grpc", "ENDPOINT": "relay:9", "LOGS_INSECURE": "True"}, "grpc://relay:9"),
        (None, {"PROTOCOL": "grpc", "ENDPOINT": "http://relay:4318"}, "http://relay:4318/v1/logs"),
        (None, {"PROTOCOL": "grpc", "LOGS_ENDPOINT": "http://relay:9/v1/logs"}, "http://relay:9/v1/logs"),
        ("grpc://collector", {"PROTOCOL": "http/protobuf"}, "grpc://collector:4317"),
        ("http://collector:4317", {"PROTOCOL": "grpc"}, "grpc://collector:4317"),
        ("http://collector:4318", {"PROTOCOL": "grpc"}, "http://collector:4318/v1/logs"),
        ("http://collector:4318", {"PROTOCOL": "unheard of"}, "http://collector:4318/v1/logs"),
    ],
)
def test_the_protocol(otlp, endpoint, variables, url):
    otlp(**variables)
    assert for_windows(endpoint).url == url


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift", "must be http/protobuf or grpc, not 'thrift'"),
        ("MOESCOPE_URL", "collector:4318", "the address must look like"),
        ("MOESCOPE_TOKEN", "secret\nsecret", "the authorization header must be printable ASCII"),
    ],
)
def test_bad_settings_are_refused_at_once(name, monkeypatch, variable, value, complaint):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=complaint) as raised:
        Recorder(model=name, layers=1, experts=1)
    assert "secret" not in str(raised.value)


def test_a_malformed_header_is_skipped_and_never_logged(otlp, messages):
    otlp(HEADERS="Authorization: Bearer secret,team=serving")
    assert for_windows(None).headers == {"team": "serving"}
    (message,) = messages()
    assert "ignores an OTLP header" in message
    assert "secret" not in message


def test_grpc_without_its_extra_prints_the_install_line(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.delitem(sys.modules, "moescope_hooks.delivery.grpc_transport", raising=False)
    with pytest.raises(ValueError, match=r"pip install .*grpc"):
        Recorder(model=name, layers=1, experts=1, endpoint=f"grpc://127.0.0.1:{free_port()}")


def test_the_default_address_needs_no_extra(otlp, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    otlp(PROTOCOL="grpc")
    assert for_windows(None).url == "http://127.0.0.1:4318/v1/logs"


@pytest.mark.parametrize("value", ["soon", "0", "inf", "nan"])
def test_a_senseless_timeout_is_reported_and_ignored(otlp, messages, value):
    otlp(TIMEOUT=value)
    assert for_windows(None).timeout_s == 10
    assert len(messages()) == 1


@pytest.mark.parametrize("value", ["5", "5000"])
def test_a_timeout_may_be_in_seconds_or_milliseconds(otlp, value):
    otlp(TIMEOUT=value)
    assert for_windows(None).timeout_s == 5


def test_a_key_in_the_query_is_sent_and_never_logged(collector, name, otlp, messages):
    with running_relay(collector, "http") as relay:
        relay.script = [(503, b"")] * 2
        otlp(LOGS_ENDPOINT=f"{relay.url}/logs?key=secret")
        with one_pick(name):
            wait_until(messages)
    assert relay.requests[0].path == "/logs?key=secret"
    assert f"{relay.url}/logs (HTTP 503" in messages()[0]


def test_a_disabled_sdk_stops_all_but_the_windows_for_our_own_address(
    collector, name, otlp, monkeypatch, messages
):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    otlp(ENDPOINT=collector.url)
    assert for_metrics() is None
    one_pick(name).close()
    assert not collector.trace(name)
    assert "OTEL_SDK_DISABLED" in messages()[0]
    one_pick(name, collector.url).close()
    assert collector.counts(name, 1, 1) == 1


@both_protocols
def test_the_standard_variables_give_the_address_headers_and_resource(
    collector, name, otlp, monkeypatch, protocol
):
    monkeypatch.setenv("MOESCOPE_TOKEN", "sesame")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "chat")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "region=north")
    with running_relay(collector, protocol) as relay:
        otlp(LOGS_ENDPOINT=f"http://{relay.address}", PROTOCOL=protocol.replace("http", "http/protobuf"))
        otlp(HEADERS="team=other", LOGS_HEADERS="Team=model%20serving")
        one_pick(name).close()
    _, headers, body = relay.requests[0]
    assert (headers["authorization"], headers["team"]) == ("Bearer sesame", "model serving")
    resource = ExportLogsServiceRequest.FromString(body).resource_logs[0].resource
    attributes = {pair.key: pair.value.string_value for pair in resource.attributes}
    assert (attributes["service.name"], attributes["region"]) == ("chat", "north")
    assert collector.counts(name, 1, 1) == 1


@both_protocols
def test_credentials_in_the_address_become_a_header(collector, name, protocol):
    with running_relay(collector, protocol) as relay:
        one_pick(name, f"{protocol}://ann:p%40ss@{relay.address}").close()
    assert relay.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"


def test_http_goes_through_the_proxy(collector, name, monkeypatch):
    with running_relay(collector, "http") as proxy:
        monkeypatch.setenv("http_proxy", f"http://ann:pass@{proxy.address}")
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        one_pick(name, "http://collector.invalid:4318").close()
    path, headers, _ = proxy.requests[0]
    assert (path, headers["host"]) == ("http://collector.invalid:4318/v1/logs", "collector.invalid:4318")
    assert headers["proxy-authorization"] == f"Basic {base64.b64encode(b'ann:pass').decode()}"
    assert collector.counts(name, 1, 1) == 1


def test_mutual_tls_goes_through_the_proxy(collector, name, otlp, pems, monkeypatch):
    def tunnel(listener, address):
        client, _ = listener.accept()
        with client, socket.create_connection(address.split(":")) as server:
            assert client.recv(9999).startswith(b"CONNECT collector.invalid:443 ")
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            peer = {client: server, server: client}
            while data := (source := select.select(list(peer), [], [])[0][0]).recv(2**16):
                peer[source].sendall(data)

    otlp(CERTIFICATE=pems / "ca", CLIENT_CERTIFICATE=pems / "client", CLIENT_KEY=pems / "client-key")
    tls = Tls(pems / "server", pems / "server-key", pems / "ca")
    with running_relay(collector, "http", tls) as relay, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, args=(listener, relay.address), daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        one_pick(name, "https://collector.invalid", window_s=1000).close()
    assert collector.counts(name, 1, 1) == 1


@both_protocols
def test_loopback_skips_the_proxy(collector, name, monkeypatch, protocol):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    with running_relay(collector, protocol) as relay:
        one_pick(name, relay.url).close()
    assert collector.counts(name, 1, 1) == 1


@both_protocols
@pytest.mark.parametrize("mutual", [False, True])
def test_tls(collector, name, otlp, pems, messages, protocol, mutual):
    otlp(CERTIFICATE=pems / "ca")
    if mutual:
        otlp(CLIENT_CERTIFICATE=pems / "client", LOGS_CLIENT_KEY=pems / "client-key")
    tls = Tls(pems / "server", pems / "server-key", pems / "ca" if mutual else None)
    with running_relay(collector, protocol, tls) as relay:
        one_pick(name, relay.url).close()
    assert collector.counts(name, 1, 1) == 1
    assert not messages()


def test_the_ca_bundle_of_requests_is_trusted(collector, name, pems, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pems / "ca"))
    with running_relay(collector, "http", Tls(pems / "server", pems / "server-key")) as relay:
        one_pick(name, relay.url).close()
    assert collector.counts(name, 1, 1) == 1


@both_protocols
@pytest.mark.parametrize(
    ("trusted", "client_ca", "cause"),
    [("other-ca", None, "verify"), ("missing", None, "missing"), ("ca", "ca", "cannot reach")],
)
def test_nothing_is_sent_without_trust(
    collector, name, otlp, pems, messages, protocol, trusted, client_ca, cause
):
    otlp(CERTIFICATE=pems / trusted)
    tls = Tls(pems / "server", pems / "server-key", client_ca and pems / client_ca)
    with running_relay(collector, protocol, tls) as relay:
        recorder = one_pick(name, relay.url)
        wait_until(messages)
        recorder.close(timeout_s=0)
    assert not relay.requests
    assert recorder.fault is None
    assert cause in messages()[0].lower()
