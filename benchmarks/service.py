"""The collector under a fleet, beside a ClickHouse table with a row per expert. It needs 12 GB of disk.

An argument shortens the run: the windows from each sender, 360 by default.
"""

import itertools
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import clickhouse_connect
import httpx
import numpy as np
import psutil
import pyarrow as pa

from fleet import Fleet
from harness import MOESCOPE, collector, medians, row, table
from moescope_collector.cli.client import CollectorClient
from moescope_collector.settings import load_settings

WINDOWS = int(sys.argv[1]) if sys.argv[1:] else 360
FLAT_TABLE = """
CREATE TABLE moe_expert_trace (
    request_id String, timestamp DateTime64(3), model LowCardinality(String), layer_idx UInt16,
    expert_idx UInt16, token_count UInt32, gate_score Float32, latency_us UInt32, gpu_id UInt16
) ENGINE = MergeTree PARTITION BY toDate(timestamp) ORDER BY (model, layer_idx, expert_idx, timestamp)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1  -- as durable as ours
"""
LAST_HOUR = "FROM moe_expert_trace WHERE model = 'bench' AND timestamp > now() - INTERVAL 1 HOUR"
BY_EXPERT = f"""
SELECT expert_idx, sum(token_count) AS tokens, avg(latency_us) AS avg_lat, count() AS hits {LAST_HOUR}
GROUP BY expert_idx ORDER BY tokens DESC LIMIT 20
"""
HOTTEST = f"""
SELECT layer_idx, expert_idx, sum(token_count) AS tokens {LAST_HOUR}
GROUP BY layer_idx, expert_idx ORDER BY tokens DESC LIMIT 20
"""
BYTES = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()"


def fill_flat(flat, fleet):
    """Seconds spent in inserts, each of which holds one window from every sender."""
    seconds, size = 0, fleet.layers * fleet.experts
    gpu, layer, expert = np.indices((len(fleet.senders), fleet.layers, fleet.experts), np.uint16).reshape(
        3, -1
    )
    for sequence in range(fleet.windows):
        counts, gates = map(np.concatenate, zip(*(fleet.routing() for _ in fleet.senders), strict=True))
        ends_ms = np.repeat([fleet.end_ns(sender, sequence) // 10**6 for sender in fleet.senders], size)
        columns = {
            "timestamp": pa.array(ends_ms, pa.timestamp("ms", "UTC")),
            "model": pa.repeat("bench", len(gpu)),
        }
        columns |= {"layer_idx": layer, "expert_idx": expert, "gpu_id": gpu, "gate_score": gates}
        rows = pa.table(
            columns | {"token_count": counts.astype(np.uint32), "latency_us": counts * np.uint32(3)}
        )
        started = time.perf_counter()
        flat.insert_arrow("moe_expert_trace", rows)
        seconds += time.perf_counter() - started
    return seconds


def fill_ours(fleet):
    """Seconds until the rollups hold it all, and the collector's peak memory meanwhile, in MB."""
    (process,), peak, done = psutil.Process().children(), [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], process.memory_info().rss / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    fleet.send(client.url)
    hottest()
    done.set()
    return time.perf_counter() - started, peak[0]


def wait_for_merges():
    while flat.command("SELECT count() FROM system.merges") or process_is_busy():
        time.sleep(1)


def process_is_busy():
    return psutil.Process().children()[0].cpu_percent(interval=2) > 20


def hottest():
    return client.routing("bench", 3600, 20)


@contextmanager
def live_traffic(fleet):
    """Each sender posts a window every 10 seconds."""
    done = threading.Event()

    def send():
        for number in itertools.count():
            post(fleet, number % len(fleet.senders), 10**6 + number)
            if done.wait(started + number * 10 / len(fleet.senders) - time.monotonic()):
                return

    started, thread = time.monotonic(), threading.Thread(target=send)
    thread.start()
    yield
    done.set()
    thread.join()


def post(fleet, sender, sequence, lock=threading.Lock()):  # noqa: B008 (requests share one template)
    with lock:
        body = fleet.request(sender, sequence, time.time_ns())
    http.post("/v1/logs", content=body, headers={"content-type": "application/x-protobuf"}).raise_for_status()


def arrival_s(fleet, sequence, view):
    """From the start of the request until its window can be read."""
    count = f"SELECT sum(token_count) FROM {view} WHERE model = '{fleet.model}'"
    before, started = client.sql(count, "TSV"), time.perf_counter()
    post(fleet, 10**6, sequence)
    while client.sql(count, "TSV") == before:
        time.sleep(0.02)
    return time.perf_counter() - started


def compare(what, ours, theirs, scale, form=",.0f"):
    row(what, f"{ours * scale:{form}}", f"{theirs * scale:{form}}", f"{ours / theirs:.3g}")


def alone(what, value):
    row(what, f"{value:,.0f}", "", "")


def command_ms(*arguments):
    run = [*MOESCOPE, *arguments]
    return medians(lambda: subprocess.run(run, check=True, capture_output=True), rounds=7)[0] * 1e3


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
with (
    tempfile.TemporaryDirectory() as folder,
    closing(clickhouse_connect.get_client(interface="chdb", path=folder)) as flat,
    collector() as url,
    httpx.Client(base_url=url, trust_env=False) as http,
):
    client = CollectorClient.find(load_settings())
    # The hour ends a little after now, so that all of it is still in "the last hour" when the queries run.
    fleet = Fleet(58, 256, range(128), WINDOWS, time.time_ns() - 40 * 60 * 10**9)
    flat.command(FLAT_TABLE)
    flat_s = fill_flat(flat, fleet)
    wait_for_merges()
    ours_s, peak_mb = fill_ours(fleet)
    wait_for_merges()
    table(f"128 senders, 58 x 256, {fleet.cells:,} cells", "", "moescope", "Row per expert", "Ratio")
    compare("Cells stored a second, in millions", 1 / ours_s, 1 / flat_s, fleet.cells / 1e6, ".1f")
    compare("Bytes per cell", int(client.sql(BYTES, "TSV")), flat.command(BYTES), 1 / fleet.cells, ".2f")
    by_expert = medians(lambda: client.sql(BY_EXPERT, "TSV"), lambda: flat.raw_query(BY_EXPERT), rounds=5)
    compare("Top experts from `moe_expert_trace`, ms", *by_expert, 1e3)
    compare(
        "Hottest (layer, expert) pairs, ms", *medians(hottest, lambda: flat.raw_query(HOTTEST), rounds=5), 1e3
    )
    flat.command("DROP TABLE moe_expert_trace SYNC")
    alone("Peak memory while storing, MB", peak_mb)
    with live_traffic(fleet):
        probe = replace(fleet, model="probe")
        views = {
            "`moe_expert_trace`": "moe_expert_trace",
            "the rollups": "moe_expert_history(span_s = 3600)",
        }
        for number, (name, view) in enumerate(views.items()):
            delays = [arrival_s(probe, 100 * number + sequence, view) for sequence in range(15)]
            alone(f"Slowest of 15 windows to show in {name}, ms", max(delays) * 1e3)

    crowd = replace(fleet, senders=range(128, 128 + 1280), windows=max(1, WINDOWS // 5))
    crowd_s, peak_mb = fill_ours(crowd)
    wait_for_merges()
    table(f"Then 1,280 senders, to {fleet.cells + crowd.cells:,} cells", "", "moescope", "", "")
    alone("Cells stored a second, in millions", crowd.cells / crowd_s / 1e6)
    alone("Peak memory while storing, MB", peak_mb)
    alone("Hottest (layer, expert) pairs, ms", medians(hottest, rounds=15)[0] * 1e3)
    with live_traffic(fleet):
        _, live_s = medians(lambda: time.sleep(0.7), hottest, rounds=15)
    alone("The same while windows arrive, ms", live_s * 1e3)
    for arguments in (["hot", "--model", "bench"], ["sql", "SELECT count() FROM moe_windows"], ["--help"]):
        alone(f"`moescope {arguments[0]}` from a cold start, ms", command_ms(*arguments))
