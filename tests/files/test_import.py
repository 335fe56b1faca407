"""`moescope import`, and `moescope hot` from a file."""

import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest

from moescope_collector.alerts.evaluator import Evaluator
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.cli import importing
from moescope_collector.cli.client import CollectorClient
from moescope_collector.errors import BusyError, UserError
from moescope_collector.files.windows import Naming
from moescope_collector.store import imports
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Bucket, Source, Status
from support import MOESCOPE, Collector, environment, free_port, make_window, moescope, only_message

DAY_S = 86_400


@pytest.fixture
def put(collector):
    """Imports in this process, which is quicker than the command."""

    def put(path, **naming):
        batches, _ = importing.prepare(path, None, Naming(**naming))
        return importing.send(CollectorClient(collector.url, None), batches)

    return put


@pytest.fixture
def counts():
    """`[windows, layers, experts]`, unlike those of any other test."""
    return np.random.default_rng().integers(1, 1000, (50, 2, 4))


@pytest.fixture
def rows_file(tmp_path):
    def write(*rows, header="model,timestamp,layer_idx,expert_idx,token_count"):
        path = tmp_path / f"rows-{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return path

    return write


def fleet_windows(name):
    """Two replicas, labels, drops, and gate weights and times that are known, estimated and unknown."""
    random = np.random.default_rng(0)
    buckets = (Bucket("prefill", 'a "b", c'), Bucket("decode", "zoë", "=1+1"))
    for number in range(6):
        counts = random.integers(0, 3000, (2, 3, 8)) * (random.random((2, 3, 8)) > 0.2)
        yield make_window(
            name,
            counts,
            gate=np.nan if number == 1 else random.random(counts.shape),
            layer_us=None if number == 2 else 100 + number,
            ago_s=600 - 20 * number,
            buckets=buckets,
            source=Source(name, 300 + number % 2, number, "v1", f"replica-{number % 2}"),
            layer_ids=np.array([3, 4, 9], np.uint16),
            drops=random.integers(0, 3, counts.shape, np.uint64) if number == 3 else None,
        )


def exported(collector, name):
    return collector.rows(
        f"SELECT * EXCEPT model FROM moe_expert_trace WHERE model = '{name}' ORDER BY timestamp, "
        "phase, layer_idx, expert_idx"
    )


@pytest.mark.parametrize("output_format", ["CSVWithNames", "Parquet"])
def test_what_sql_writes_comes_back_the_same(collector, name, put, tmp_path, output_format):
    collector.send(*fleet_windows(name))
    select = f"SELECT * FROM moe_expert_trace WHERE model = '{name}'"
    (path := tmp_path / "export").write_bytes(
        CollectorClient(collector.url, collector.token).sql(select, output_format)
    )
    with pytest.raises(UserError, match="would be added to its own"):
        put(path)
    put(path, model=f"{name}-copy")
    assert exported(collector, f"{name}-copy") == [pytest.approx(row) for row in exported(collector, name)]

    stored, from_file = (
        json.loads(collector.run("hot", *source, "--model", name, "--json").stdout) for source in ([], [path])
    )
    assert from_file.pop("hot") == [pytest.approx(cell, rel=1e-5) for cell in stored.pop("hot")]
    assert stored["later"] is not None
    assert from_file | {"models": None, "age_s": None} == stored | {"models": None, "age_s": None}


def test_each_request_keeps_its_own_latency_and_gate(collector, name, put, rows_file):
    now = int(time.time()) - 60
    rows = [
        (f"r{n}", now, name, n % 2, n % 3, 1 + n, "" if n == 4 else n / 2048, 10 + n % 7, 256)
        for n in range(1500)
    ]
    columns = "request_id,timestamp,model,layer_idx,expert_idx,token_count,gate_score,latency_us,gpu_id"
    put(rows_file(*rows, header=columns))
    put(
        rows_file(*(row[:7] for row in rows), header=columns.removesuffix(",latency_us,gpu_id")),
        model=f"{name}-2",
    )
    stored = sorted(collector.trace(name), key=lambda row: row["token_count"])
    keys = ("request_id", "layer_idx", "expert_idx", "token_count", "gate_score", "latency_us", "gpu_id")
    assert [tuple(row[key] for key in keys) for row in stored] == [
        pytest.approx((row[0], *row[3:6], None if row[6] == "" else row[6], *row[7:])) for row in rows
    ]
    assert collector.counts(f"{name}-2", 2, 3).tolist() == collector.counts(name, 2, 3).tolist()


def test_a_second_import_counts_once_whatever_the_name_format_and_day(collector, name, put, counts, tmp_path):
    np.savez(first := tmp_path / f"{name}.npz", counts=counts)
    (copy := tmp_path / "renamed.json").write_text(json.dumps({"counts": (counts * 1.0).tolist()}))
    (claim,) = put(first)
    assert (
        put(copy) == put(first, model=name) == put(first, ends_now=True) == [replace(claim, is_stored=True)]
    )
    assert collector.counts(name, 2, 4).tolist() == counts.sum(axis=0).tolist()
    assert not put(first, model=f"{name}-2")[0].is_stored


def test_an_interrupted_import_goes_on_where_it_was_placed(tmp_path, counts, monkeypatch):
    np.savez(path := tmp_path / "m.npz", counts=counts)
    (batch,), _ = importing.prepare(path, None, Naming())
    with closing(Store.open(None, tmp_path)) as store:
        (claim,) = imports.claim(store, [batch.offer])
        store.writer.submit(list(batch.windows(claim))[:10]).result()
        tomorrow = time.time() + DAY_S
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        (again,) = imports.claim(store, [replace(batch.offer, model="renamed")])
        assert again == claim
        store.writer.submit(list(batch.windows(again))).result()
        imports.complete(store, [batch.offer])
        assert imports.claim(store, [batch.offer])[0].is_stored
        assert int(store.run_sql("SELECT sum(token_count) FROM moe_expert_trace", "TSV")) == counts.sum()


def test_a_shift_that_would_page_for_an_engine_sets_off_no_alert_when_imported(tmp_path):
    now = time.time()
    shares = np.repeat([[1] * 16, [9] * 4 + [1] * 12], [50, 10], axis=0)
    counts = np.random.default_rng(0).multinomial(
        20_000, (shares / shares.sum(1, keepdims=True))[:, None], (60, 2)
    )
    np.savez(path := tmp_path / "imported.npz", counts=counts, timestamps=now - 10 * np.arange(60, 0, -1))
    (batch,), _ = importing.prepare(path, None, Naming())
    with closing(Store.open(None, tmp_path)) as store, ThreadPoolExecutor(1) as pool:
        windows = list(batch.windows(*imports.claim(store, [batch.offer])))
        live = [replace(window, source=Source("live", 0, 1), status=Status()) for window in windows]
        store.writer.submit(windows + live).result()
        evaluator = Evaluator(store, AlertSettings(), "", pool, lambda: None, now)
        for _ in range(20):
            list(evaluator.work(lambda: now + 10))
        assert {alert.labels["model"] for alert in evaluator.alerts(now)} == {"live"}


def test_a_busy_collector_is_tried_again(collector, name, put, counts, tmp_path, monkeypatch):
    request, failures = CollectorClient.request, [BusyError("busy"), UserError("Gone."), BusyError("busy")]

    def flaky(client, method, path, **options):
        reply = request(client, method, path, **options)
        if path == "/v1/logs" and failures:
            raise failures.pop()
        return reply

    monkeypatch.setattr(CollectorClient, "request", flaky)
    monkeypatch.setattr(importing, "RETRY_S", 0)
    np.savez(path := tmp_path / f"{name}.npz", counts=counts)
    with pytest.raises(UserError, match=r"Gone\. Run the same command again"):
        put(path)
    assert not put(path)[0].is_stored
    assert collector.counts(name, 2, 4).tolist() == counts.sum(axis=0).tolist()


def test_overlapping_exports_count_once_and_other_counts_add(collector, name, put, rows_file):
    now = int(time.time()) - 600
    rows = [(name, now + 10 * (n // 2), 0, n % 2, 2**n) for n in range(6)]
    put(rows_file(*rows[:4]))
    put(rows_file(*reversed(rows[2:])))
    put(rows_file((name, now, 0, 1, 1000)))
    assert collector.counts(name, 1, 2).tolist() == [[21, 1042]]


@pytest.mark.parametrize(("days_ago", "cause"), [(30, "keeps only the last 14 days"), (-2, "in the future")])
def test_data_outside_the_retention_is_refused_whole_or_shifted(
    collector, name, put, rows_file, days_ago, cause
):
    then = int(time.time()) - days_ago * DAY_S
    rows = [(name, then - 100, 0, 0, 1), (name, then, 0, 1, 2)]
    with pytest.raises(UserError, match=f"{cause}.*--shift"):
        put(rows_file((f"{name}-fine", int(time.time()), 0, 0, 1), *rows))
    assert collector.trace(name) == collector.trace(f"{name}-fine") == []
    (claim,) = put(rows_file(*rows), ends_now=True)
    assert claim.last_s - claim.first_s == 100
    assert collector.http.get("/api/routing", params={"model": name}).json()["picks"] == 3


def test_models_of_one_file_stay_apart(collector, name, put, rows_file):
    now = int(time.time())
    path = rows_file(
        (name, now, 0, 0, 1, "target"),
        (f"{name}:draft", now, 0, 2, 5, "draft"),
        header="model,timestamp,layer,expert,tokens,role",
    )
    with pytest.raises(UserError, match="which one name would mix"):
        put(path, model="other")
    put(path, model=name)
    assert [claim.is_stored for claim in put(path)] == [True, False]
    rows = collector.trace(name) + collector.trace(f"{name}:draft")
    assert [(row["role"], row["experts"], row["token_count"]) for row in rows] == [
        ("target", 1, 1),
        ("draft", 3, 5),
    ]


def test_bad_input_stores_nothing(collector, name, counts, tmp_path):
    np.savez(path := tmp_path / f"{name}.npz", counts=np.concatenate([counts, counts[:1] + 0.5]))
    assert "window 50 at layer 0, expert 0 is not a whole number" in only_message(
        collector.run("import", path)
    )
    assert collector.trace(name) == []


def test_a_newcomer_with_nothing_running_is_told_what_to_do_next(tmp_path, counts):
    np.savez(path := tmp_path / "my dump.npz", counts=counts)
    port = free_port()
    output = moescope(tmp_path / "data", "import", path, MOESCOPE_PORT=str(port)).stdout
    assert f"Imported my dump: {counts.sum():,} picks over 2 layers of 4 experts" in output
    assert f"run `moescope serve`, and open http://127.0.0.1:{port}/?view=hot&model=my+dump&since=" in output
    with Collector(tmp_path / "data") as collector:
        assert json.loads(collector.run("hot", "--json").stdout)["picks"] == counts.sum()
        assert "Already imported as my dump" in collector.run("import", path).stdout


def test_it_can_stay_on_to_show_the_page(tmp_path, counts):
    np.savez(path := tmp_path / "m.npz", counts=counts)
    with subprocess.Popen(
        [*MOESCOPE, "import", path, "--serve", "--json"],
        env=environment(tmp_path / "data", MOESCOPE_PORT=str(free_port())),
        stdout=subprocess.PIPE,
    ) as process:
        try:
            page = json.loads(process.stdout.readline())["models"][0]["page"]
            assert httpx.get(page, trust_env=False).is_success
            report = httpx.get(re.sub(r"/\?.*", "/api/routing", page), trust_env=False).json()
            assert report["picks"] == counts.sum()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_a_collector_that_was_named_has_to_be_there(tmp_path, counts):
    np.savez(path := tmp_path / "m.npz", counts=counts)
    result = moescope(tmp_path / "data", "import", path, MOESCOPE_URL=f"http://127.0.0.1:{free_port()}")
    assert "Cannot reach the collector" in only_message(result)
    assert not (tmp_path / "data").exists()
