"""Probes, metrics, the OpenAPI document, logs and shutdown."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

import grpc
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from moescope_collector.api import health
from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.sandbox import MAX_QUERIES
from moescope_schema import wire
from support import Collector, make_window, moescope, only_message, otlp_request, wait_until

EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


def test_it_is_not_ready_while_clickhouse_is_away_and_logs_no_secret(test_server, tmp_path, capfd):
    url = test_server.url.replace("//", "//me:Secret1@")
    tokens = {"MOESCOPE_TOKEN": "Secret2", "MOESCOPE_INGEST_TOKEN": "Secret3"}
    with Collector(tmp_path / "data", MOESCOPE_CLICKHOUSE_URL=url, **tokens) as collector:
        assert collector.http.get("/readyz").status_code == 200
        test_server.is_down = True
        failures = [
            collector.http.get("/readyz"),
            collector.http.get("/readyz", headers={"host": "stranger"}),
            collector.http.get("/api/routing"),
            collector.post(wire.encode(make_window("m", [[1]])), authorization="Bearer Secret3"),
        ]
        assert {response.status_code for response in failures} == {503}
        assert "the server does not answer" in failures[0].text
        assert failures[1].json() == {"detail": "Not ready"}
        assert collector.http.get("/healthz").status_code == 200
        said = [response.text for response in failures]
        said += [
            only_message(collector.run("sql", "SELECT 1", **tokens)),
            only_message(collector.run("sql", "SELECT 1", MOESCOPE_TOKEN="Secret4")),
            only_message(moescope(tmp_path / "other", "serve", "--port", "0", MOESCOPE_CLICKHOUSE_URL=url)),
        ]
        test_server.is_down = False
        assert collector.http.get("/readyz").status_code == 200
    log = capfd.readouterr().err
    assert "Cannot store windows" in log
    assert "Secret" not in "".join([log, *said])


def test_probes_neither_wait_for_a_hung_clickhouse_nor_pile_up(tmp_path, monkeypatch):
    checks, go_on = [], threading.Event()
    monkeypatch.setattr(health, "CHECK_TIMEOUT_S", 0.01)
    with closing(Store.open(None, tmp_path)) as store:
        monkeypatch.setattr(store, "problem", lambda: checks.append(go_on.wait(30)))
        with TestClient(create_app(store, Access("owner", "ingest", True)), "http://127.0.0.1") as http:
            answers = [http.get("/readyz") for _ in range(3)]
            go_on.set()
    assert all(answer.status_code == 503 and "has not answered" in answer.text for answer in answers)
    assert checks == [True]


def test_metrics_count_what_is_stored(collector, name):
    def stored():
        families = text_string_to_metric_families(collector.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        wanted = ("moescope_records_total", {"signal": "logs", "outcome": "stored"})
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == wanted)

    before = stored()
    collector.send(make_window(name, [[1]]), make_window(name, [[2]]))
    assert stored() == before + 2


def test_the_openapi_document_describes_every_operation(collector):
    document = collector.http.get("/openapi.json").json()
    assert set(document["components"]["securitySchemes"]) == {"owner", "ingest"}
    for path, methods in document["paths"].items():
        [(method, operation)] = methods.items()
        is_open = path in ("/healthz", "/readyz")
        assert all(operation[part] for part in ("description", "tags", "operationId"))
        assert ("security" in operation, "401" in operation["responses"]) == (not is_open, not is_open)
        assert ("requestBody" in operation) == (method != "get" and path != "/api/imports/wait")
        assert all("content" in response for response in operation["responses"].values())


def test_retention_reaches_the_store(tmp_path):
    with Collector(tmp_path, MOESCOPE_RAW_DAYS="3", MOESCOPE_ROLLUP_DAYS="40") as collector:
        tables = str(
            collector.rows("SELECT engine_full FROM system.tables WHERE database = currentDatabase()")
        )
    assert {"3", "40"} <= set(re.findall(r"toIntervalDay\(\D*(\d+)", tables))


def test_shutdown_cancels_slow_queries(tmp_path):
    def ask(statement):
        headers = {"authorization": f"Bearer {collector.token}"}
        return collector.http.post("/api/sql", json={"sql": statement}, headers=headers)

    slow = "SELECT count() FROM system.numbers WHERE sipHash64(number) = 1"
    with Collector(tmp_path) as collector, ThreadPoolExecutor(MAX_QUERIES + 1) as pool:
        queries = [pool.submit(ask, slow) for _ in range(MAX_QUERIES + 1)]
        wait_until(lambda: any(query.done() for query in queries))
        collector.send(make_window("m", [[1]]))
        collector.process.terminate()
        answers = sorted(
            (query.result().status_code, "cancelled" in query.result().text) for query in queries
        )
        assert answers == [(400, True)] * MAX_QUERIES + [(429, False)]
        assert collector.process.wait(30) == 0


def test_shutdown_stores_and_answers_the_requests_under_way(tmp_path):
    over_http, over_grpc = (otlp_request(wire.encode(make_window("m", [[picks]]))) for picks in (1, 2))
    go_on = threading.Event()

    def late_body():
        go_on.wait(30)
        yield over_grpc

    def is_listening():
        with suppress(ConnectionError), socket.create_connection(address):
            return True

    with Collector(tmp_path) as collector:
        address = ("127.0.0.1", urlsplit(collector.url).port)
        channel = grpc.insecure_channel(urlsplit(collector.grpc_url).netloc, [("grpc.enable_http_proxy", 0)])
        with channel, socket.create_connection(address, 30) as http:
            call = channel.stream_unary(EXPORT).future(late_body())
            channel.unary_unary(EXPORT)(b"")  # on the same connection, so the first call has arrived
            http.sendall(
                b"POST /v1/logs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
                b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(over_http)
            )
            assert b"100 Continue" in http.recv(100)

            collector.process.terminate()
            wait_until(lambda: "shutting down" in collector.http.get("/readyz").text)
            collector.process.terminate()  # as from a wrapper that passes it on
            go_on.set()
            assert call.result(30) == b""
            wait_until(lambda: not is_listening())
            http.sendall(over_http)
            assert http.recv(100).startswith(b"HTTP/1.1 200")
        assert collector.process.wait(30) == 0
    with Collector(tmp_path) as collector:
        assert collector.counts("m", 1, 1).sum() == 3
