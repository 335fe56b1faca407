"""The examples of docs/cache.md, and the example gateway."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from manual import example, examples, shell
from moescope_cache import RoutingCache
from moescope_collector.cache.private_redis import find_program
from support import ROOT, Collector, environment, wait_until

pytestmark = pytest.mark.skipif(not find_program(), reason="needs redis-server, which `make setup` installs")


@pytest.fixture
def collector(tmp_path):
    with Collector(tmp_path / "data", MOESCOPE_CACHE_TIMEOUT_MS="10000") as running:
        yield running


def test_the_python_runs_and_the_query_finds_its_lookups(collector, monkeypatch):
    monkeypatch.setenv("MOESCOPE_DATA", str(collector.data))
    monkeypatch.setitem(RoutingCache.__init__.__kwdefaults__, "timeout_s", 10)  # for a busy machine
    for code in examples("cache", "python"):
        exec(code, {})
    found = {"scope": "policy=7&tenant=acme", "lookups": 2, "hit_rate": 0.5}
    wait_until(lambda: found in collector.rows(example("cache", "sql")))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_what_curl_stores_is_found_by_curl_and_by_redis_cli(collector, tmp_path):
    requests = example("cache", "sh", "curl").replace("http://127.0.0.1:4318", collector.url)
    assert '{"hit":true,"model":"qwen3"' in shell(requests, collector.data, tmp_path, no_proxy="*")

    program = Path(find_program()).resolve().with_name("redis-cli")
    reading = example("cache", "sh", "redis-cli").replace("~/.moescope", "$MOESCOPE_DATA")
    assert "model\nqwen3\n" in shell(reading.replace("redis-cli", f"'{program}'"), collector.data, tmp_path)


def test_each_request_of_the_example_gateway_is_counted(collector):
    def routed():
        totals = "SELECT sumIf(events, model != ''), sumIf(events, is_hit) FROM moe_gateway_history"
        return list(collector.rows(totals)[0].values())

    command = [sys.executable, ROOT / "examples/gateway.py", "--duration", "2"]
    output = subprocess.check_output(command, env=environment(collector.data), text=True)
    said = re.search(r"Routed (\d+) requests, (\d+) from", output)
    wait_until(lambda: routed() == [int(said[1]), int(said[2])])
