import os
import signal
import stat
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from fastapi.testclient import TestClient

from decisions import CODER
from moescope_cache import RoutingCache
from moescope_cache.address import private_socket, socket_url
from moescope_collector.api.access import Access
from moescope_collector.api.app import create_app
from moescope_collector.cache.private_redis import find_program, private_redis
from moescope_collector.cache.service import running_cache
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Placement
from support import Collector, make_window, moescope, only_message, wait_until

pytestmark = pytest.mark.skipif(not find_program(), reason="needs redis-server, which `make setup` installs")


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with Collector(tmp_path_factory.mktemp("cache"), MOESCOPE_CACHE_TIMEOUT_MS="10000") as running:
        yield running


def put(collector, **body):
    return collector.http.put("/api/routes", json=CODER | body)


def look_up(collector, **body):
    response = collector.http.post("/api/routes/lookup", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def direct(collector, **options):
    return RoutingCache(socket_url(private_socket(collector.data)), timeout_s=10, **options)


def outcomes(collector, scope):
    rows = collector.rows(
        f"SELECT outcome, count() AS n FROM moe_gateway_events WHERE scope = '{scope}' GROUP BY 1"
    )
    return {row["outcome"]: row["n"] for row in rows}


def test_http_and_the_client_share_decisions_and_each_call_counts_once(collector, name):
    assert look_up(collector, embedding=[3, 4], scope=name) == {"hit": False}
    assert put(collector, embedding=[3, 4], scope=name).json()["stored"]
    assert look_up(collector, embedding=[3, 4], scope=name) == {"hit": True, "similarity": 1} | CODER
    near = look_up(collector, embedding=[4, 3], scope=name, min_similarity=0.95)
    assert near == {"hit": True, "similarity": pytest.approx(0.96)} | CODER
    with direct(collector) as cache:
        assert cache.lookup(embedding=[3, 4], scope=name)
        cache.get_or_compute(lambda: ("poet", 0.5), text="a verse", scope=name)
    assert look_up(collector, text="a verse", scope=name)["model"] == "poet"
    assert collector.http.post("/api/routes/invalidate", json={"scope": name}).json() == {"removed": 2}
    wait_until(lambda: outcomes(collector, name) == {"miss": 2, "decision": 2, "exact": 3, "similar": 1})
    timed = collector.rows(f"SELECT duration_ms FROM moe_gateway_events WHERE scope = '{name}'")
    assert all(row["duration_ms"] > 0 for row in timed)


@pytest.mark.parametrize("path", ["", "/lookup"])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('"embedding": []', "empty"),
        ('"embedding": [0, 0, 0]', "all zero"),
        ('"embedding": [1, NaN, 0]', "not finite"),
        ('"embedding": [1, -Infinity, 0]', "not finite"),
        ('"embedding": [1, 1e999, 0]', "not finite"),
        pytest.param(f'"embedding": [1, {10**400}, 0]', "not finite", id="huge integer"),
        pytest.param(f'"embedding": {[1] * 9000}', "too long", id="long"),
        ('"embedding": [1, 2]', "length 2, but those of its scope have length 3"),
        ('"embedding": [1, "secret", 0]', "embedding: "),
        ('"embedding": [true, false, true]', "embedding: "),
        ('"embedding": [1, 2, 3], "text": "secret"', "not both"),
        ('"text": null', "either"),
        ('"text": "secret \\ud800"', "Invalid JSON"),
        ('"text": "secret", "scpoe": "acme"', "scpoe: "),
        ('"text": "secret", "scope": ["acme"]', "scope"),
        ('"text": "secret", "scope": {"tenant": {}}', "scope must be"),
        ('"text": "secret', "Invalid JSON"),
    ],
)
def test_bad_input_gets_400_with_its_cause_and_no_echo(collector, path, fields, cause):
    assert put(collector, embedding=[1, 2, 3]).is_success
    method, rest = ("POST", "") if path else ("PUT", '"model": "m", "confidence": 1, ')
    response = collector.http.request(method, f"/api/routes{path}", content=f"{{{rest}{fields}}}")
    assert response.status_code == 400
    assert cause in response.json()["detail"]
    assert "secret" not in response.text


@pytest.mark.parametrize(
    ("embedding", "least", "similarity"),
    [([0, 1], 0, 0), ([-0.001, 1], 0, None), ([-1, 0], -1, -1), ([-1, 0], -0.5, None), ([1, 0.01], 1, None)],
)
def test_min_similarity_at_its_edges(collector, name, embedding, least, similarity):
    put(collector, embedding=[1, 0], scope=name)
    found = look_up(collector, embedding=embedding, scope=name, min_similarity=least)
    assert found == (
        {"hit": False} if similarity is None else {"hit": True, "similarity": similarity} | CODER
    )


def test_other_refusals(collector):
    def refusal(path, body, **options):
        response = collector.http.post(f"/api/routes/{path}", json=body, **options)
        return response.status_code, response.text

    assert "needs an embedding" in refusal("lookup", {"text": "a", "min_similarity": 0.9})[1]
    assert "from -1 to 1" in refusal("lookup", {"embedding": [1], "min_similarity": 90})[1]
    assert refusal("lookup", {"text": "a" * 5_000_000})[0] == 413
    assert refusal("invalidate", {})[0] == 400
    assert refusal("lookup", {"text": "a"}, headers={"host": "elsewhere.example"})[0] == 401


def test_a_models_live_state_is_one_key(collector, name):
    placement = Placement(0, 2, np.arange(2, dtype=np.uint16), np.tile(np.arange(4, dtype=np.int32), (2, 1)))
    collector.send(make_window(name, [[10, 10, 10, 50], [20, 20, 20, 20]], placements=(placement,)))
    with direct(collector) as cache:
        wait_until(lambda: (cache.state(name) or {}).get("balance"), 60)
        state = cache.state(name)
        assert cache.state("unknown") is None
    assert state["updated_at"] == pytest.approx(time.time(), abs=60)
    assert (state["layers"], state["load"]) == ([0, 1], [[10, 10, 10, 50], [20, 20, 20, 20]])
    assert state["hot"][0] == {"layer": 0, "expert": 3, "tokens": 50, "ratio": 2.5}
    assert state["expert_balance"] == pytest.approx((20 / 50 + 1) / 2)
    assert state["balance"] == pytest.approx((40 / 60 + 1) / 2, abs=1e-4)
    assert state["alerts"] == []


def redis_of(collector):
    children = psutil.Process(collector.process.pid).children()
    return next((each for each in children if each.status() != psutil.STATUS_ZOMBIE), None)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_private_redis_is_private_comes_back_and_dies_with_the_collector(tmp_path):
    data = tmp_path / ("too long for a socket " * 5).strip()
    with Collector(data, PATH="") as collector:
        first, path = redis_of(collector), private_socket(data)
        assert first.net_connections("inet") == []
        for each in (path.parent, path.resolve().parent, path):
            assert stat.S_IMODE(each.stat().st_mode) & 0o077 == 0
        first.kill()
        wait_until(lambda: put(collector, text="a").is_success)
        with direct(collector) as cache:
            assert cache.lookup(text="a")
        processes = psutil.Process(collector.process.pid).children(recursive=True)
        collector.process.kill()
        wait_until(lambda: all(map(is_gone, processes)))
    left = path.resolve().parent
    with private_redis(find_program(), path):
        assert not left.exists()


def test_a_collector_that_stops_first_stores_what_gateways_reported(tmp_path):
    with Collector(tmp_path, MOESCOPE_CACHE_TIMEOUT_MS="10000") as collector:
        server = redis_of(collector)
        with direct(collector) as cache:
            cache.lookup(text="a", scope="last")
        put(collector, text="a", scope="last")
    assert is_gone(server)
    with Collector(tmp_path) as collector:
        assert outcomes(collector, "last") == {"miss": 1, "decision": 1}


def test_with_redis_frozen_lookups_miss_writes_fail_and_telemetry_goes_on(tmp_path, redis, name):
    with Collector(tmp_path, MOESCOPE_REDIS_URL=redis.url) as collector:
        assert redis_of(collector) is None
        wait_until(lambda: put(collector, text="a").is_success)
        os.kill(redis.pid, signal.SIGSTOP)
        try:
            missed = look_up(collector, text="a", scope=name)
            assert missed == {"hit": False, "problem": "Redis did not answer in 100 ms."}
            assert put(collector, text="a", scope=name).status_code == 503
            collector.send(make_window(name, [[1, 3]]))
            assert collector.counts(name, 1, 2).tolist() == [[1, 3]]
            assert collector.http.get("/readyz").is_success
            wait_until(lambda: outcomes(collector, name) == {"failed": 1, "decision": 1})
        finally:
            os.kill(redis.pid, signal.SIGCONT)
        wait_until(lambda: look_up(collector, text="a")["hit"])


def test_with_no_redis_the_cache_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with (
        closing(Store.open(None, tmp_path / "clickhouse")) as store,
        running_cache(store, Settings(data=tmp_path)) as cache,
        TestClient(create_app(store, Access("a", "b", True), cache=cache), "http://127.0.0.1") as http,
    ):
        missed = http.post("/api/routes/lookup", json={"text": "a"})
        refused = http.put("/api/routes", json={"text": "a"} | CODER)
    assert (missed.status_code, missed.json()["hit"], refused.status_code) == (200, False, 503)
    assert "MOESCOPE_REDIS_URL" in missed.json()["problem"]
    assert "redis-server" in refused.json()["detail"]


def test_a_program_that_does_not_start_is_reported(tmp_path):
    with (
        pytest.raises(OSError, match="did not start; see"),
        private_redis("/bin/false", tmp_path / "redis/s"),
    ):
        pass


def test_a_wrong_redis_url_stops_serve_with_one_line(tmp_path):
    message = only_message(moescope(tmp_path, "serve", "--port", "0", MOESCOPE_REDIS_URL="http://:secret@h"))
    assert "MOESCOPE_REDIS_URL" in message
    assert "secret" not in message
