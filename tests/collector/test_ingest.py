import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from moescope_collector.receivers import encodings
from moescope_schema import wire
from moescope_schema.window import Bucket
from support import PROTOBUF, Collector, make_window, otlp_request, wait_until


def test_windows_count_once_however_they_are_resent_and_regrouped(collector, name):
    random = np.random.default_rng(0)
    windows = [make_window(name, random.integers(0, 1000, (3, 5))) for _ in range(8)]
    requests = [list(random.choice(windows, size)) for size in (1, 3, 3, 8, 12)] + [windows]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda request: collector.send(*request), requests))
    total = sum(window.counts[0] for window in windows)
    np.testing.assert_array_equal(collector.counts(name, 3, 5), total)
    report = collector.http.get("/api/routing", params={"model": name, "heatmap": True}).json()
    assert report["heatmap"]["tokens"] == total.tolist()


def test_buckets_share_a_layers_time_and_keep_their_labels(collector, name):
    buckets = (Bucket("prefill"), Bucket("decode", "acme", "request-7"), Bucket("idle"))
    collector.send(make_window(name, [[[6, 0]], [[0, 2]], [[0, 0]]], buckets=buckets, layer_us=80))
    columns = ("phase", "tenant", "request_id", "expert_idx", "token_count", "latency_us")
    assert [tuple(row[column] for column in columns) for row in collector.trace(name)] == [
        ("prefill", "", "", 0, 6, 60),
        ("decode", "acme", "request-7", 1, 2, 20),
    ]


def test_counts_past_32_bits_are_exact(collector, name):
    collector.send(make_window(name, [[2**40 + 1, 1]]))
    assert collector.counts(name, 1, 2).tolist() == [[2**40 + 1, 1]]


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({}, {"counts": b""}, "counts has 0 bytes"),
        ({"ago_s": 15 * 86_400}, {}, "more than 14 days ago"),
        ({"ago_s": -2 * 86_400}, {}, "more than a day from now"),
    ],
)
def test_a_bad_window_is_rejected_and_its_neighbours_are_kept(collector, name, options, change, cause):
    good, bad = wire.encode(make_window(name, [[1, 2]])), wire.encode(make_window(name, [[9, 9]], **options))
    result = ExportLogsServiceResponse.FromString(collector.post(bad | change, good).content).partial_success
    assert result.rejected_log_records == 1
    assert cause in result.error_message
    assert collector.counts(name, 1, 2).tolist() == [[1, 2]]


def test_empty_requests_idle_windows_and_other_logs_succeed(collector, name):
    idle = otlp_request(wire.encode(make_window(name, [[0, 0]])))
    for body in (b"", idle, otlp_request("a log line", event_name=None)):
        response = collector.http.post("/v1/logs", content=body, headers=PROTOBUF)
        assert (response.status_code, response.content) == (200, b"")
    assert collector.trace(name) == []


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"not protobuf", {}, 400, "not an OTLP"),
        (b"not gzip", {"content-encoding": "gzip"}, 400, "cannot be decompressed"),
        (gzip.compress(b"")[:-3], {"content-encoding": "gzip"}, 400, "cannot be decompressed"),
        (gzip.compress(bytes(2**26 + 1), 1), {"content-encoding": "gzip"}, 413, "once decompressed"),
        (b"", {"content-encoding": "br"}, 415, "gzip or deflate"),
        (b"{}", {"content-type": "text/plain"}, 415, "application/x-protobuf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_status_and_cause(collector, body, headers, status, cause):
    response = collector.http.post("/v1/logs", content=body, headers=PROTOBUF | headers)
    assert response.status_code == status
    assert cause in Status.FromString(response.content).message


def test_an_oversized_body_is_refused(collector):
    body = bytes(encodings.MAX_REQUEST_BYTES + 1)
    assert collector.http.post("/v1/logs", content=body, headers=PROTOBUF).status_code == 413


def test_a_request_with_too_many_rows_is_refused(collector, name):
    window = make_window(name, np.ones((1024, 513, 1)), buckets=(Bucket(),) * 1024)
    assert collector.post(wire.encode(window)).status_code == 413


def test_a_small_body_of_countless_records_is_refused_before_it_is_parsed(collector):
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add().log_records.extend([LogRecord()] * (2**19 + 1))
    reply = collector.http.post("/v1/logs", content=request.SerializeToString(), headers=PROTOBUF)
    assert (reply.status_code, "262144 records" in Status.FromString(reply.content).message) == (413, True)
    with pytest.raises(encodings.RefusedError):
        encodings.from_protobuf(request.SerializeToString(), None)


def test_gzip_may_have_several_members(collector, name):
    body = otlp_request(wire.encode(make_window(name, [[1, 2]])))
    content, headers = gzip.compress(body[:9]) + gzip.compress(body[9:]), {"content-encoding": "gzip"}
    assert collector.http.post("/v1/logs", content=content, headers=PROTOBUF | headers).status_code == 200
    assert collector.counts(name, 1, 2).tolist() == [[1, 2]]


def test_a_flood_of_labels_is_refused_and_known_ones_go_on(tmp_path):
    def flood(model):
        return wire.encode(
            make_window(model, np.ones((1000, 1, 1)), buckets=tuple(map(Bucket, map(str, range(1000)))))
        )

    with Collector(tmp_path) as collector:
        reply = collector.post(*map(flood, "abcde"), flood("a"))
        result = ExportLogsServiceResponse.FromString(reply.content).partial_success
        assert (result.rejected_log_records, result.error_message[:22]) == (1, "over 4096 combinations")
        assert collector.http.get("/api/routing", params={"model": "a"}).json()["picks"] == 2000


def test_slow_queries_do_not_stall_ingest(collector, name):
    with ThreadPoolExecutor(3) as pool:
        queries = [pool.submit(collector.rows, "SELECT sleep(3)") for _ in range(3)]
        wait_until(lambda: all(query.running() for query in queries))
        for _ in range(3):
            collector.send(make_window(name, [[1]]))
        assert not any(query.done() for query in queries)


def test_what_was_acknowledged_survives_a_kill(tmp_path):
    window = make_window("m", [[1, 2]])
    with Collector(tmp_path) as collector:
        collector.send(window)
        collector.process.kill()
    with Collector(tmp_path) as collector:
        assert collector.counts("m", 1, 2).tolist() == [[1, 2]]
        collector.send(window)
        assert collector.counts("m", 1, 2).tolist() == [[1, 2]]
