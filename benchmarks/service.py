"""The collector through the interfaces that people call, beside a ClickHouse table with a row per expert."""

import subprocess
import tempfile
import time

import clickhouse_connect
import numpy as np
import pyarrow as pa

from harness import MOESCOPE, collector, medians, row, skewed_shares, table
from moescope_collector.cli.client import CollectorClient
from moescope_collector.settings import load_settings
from moescope_hooks.delivery.destination import for_windows
from moescope_hooks.delivery.exporter import WindowExporter, new_resource
from moescope_schema.window import Bucket, Source, Window

WINDOWS_PER_GPU = 300  # 50 minutes
FLAT_TABLE = """
CREATE OR REPLACE TABLE moe_expert_trace (
    timestamp DateTime64(3), model LowCardinality(String), layer_idx UInt16, expert_idx UInt16,
    token_count UInt32, gate_score Float32, latency_us Float32, gpu_id UInt16
) ENGINE = MergeTree ORDER BY (model, layer_idx, expert_idx, timestamp)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1  -- as durable as ours
"""
LAST_HOUR = "FROM moe_expert_trace WHERE model = 'bench' AND timestamp > now() - INTERVAL 1 HOUR"
BY_EXPERT = f"""
SELECT expert_idx, sum(token_count) AS tokens, avg(latency_us) AS avg_lat, count() AS hits {LAST_HOUR}
GROUP BY expert_idx ORDER BY tokens DESC LIMIT 20
"""
HOTTEST = f"""
SELECT layer_idx, expert_idx, sum(token_count) AS tokens, avgWeighted(gate_score, token_count),
avg(latency_us) {LAST_HOUR} GROUP BY layer_idx, expert_idx ORDER BY tokens DESC LIMIT 20
"""


def windows(layers, experts, gpus):
    random, shares, ones = (
        np.random.default_rng(0),
        skewed_shares(layers, experts),
        np.ones(layers, np.uint64),
    )
    first_ns = time.time_ns() - WINDOWS_PER_GPU * 10**10
    for sequence, gpu in np.ndindex(WINDOWS_PER_GPU, gpus):
        counts = random.poisson(shares * 80_000)[None].astype(np.uint64)
        yield Window(
            source=Source("bench", gpu, stream=gpu),
            sequence=sequence,
            start_ns=first_ns + sequence * 10**10,
            end_ns=first_ns + (sequence + 1) * 10**10,
            top_k=8,
            buckets=(Bucket(),),
            layer_ids=np.arange(layers, dtype=np.uint16),
            counts=counts,
            gate_sums=(counts * random.normal(0.125, 0.02, counts.shape)).astype(np.float32),
            steps=ones * 300,
            timed_steps=ones * 300,
            time_ns=random.integers(6e7, 9e7, layers, np.uint64),
        )


def flat_rows(window):
    layer, expert = np.indices(window.counts.shape[1:], np.uint16).reshape(2, -1)
    counts = window.counts.ravel().astype(np.uint32)
    return pa.table(
        {
            "timestamp": pa.repeat(pa.scalar(window.end_ns // 10**6, pa.timestamp("ms", "UTC")), len(counts)),
            "model": pa.repeat("bench", len(counts)),
            "layer_idx": layer,
            "expert_idx": expert,
            "token_count": counts,
            "gate_score": window.gate_sums.ravel() / np.maximum(counts, 1, dtype=np.float32),
            "latency_us": (window.time_ns[layer] / 3e5 * counts / 80_000).astype(np.float32),
            "gpu_id": np.full(len(counts), window.source.gpu_id, np.uint16),
        }
    )


def compare(what, ours, theirs):
    row(what, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.1f}", f"{ours / theirs:.2f}")


def command(*arguments):
    (seconds,) = medians(
        lambda: subprocess.run([*MOESCOPE, *arguments], check=True, capture_output=True), rounds=7
    )
    row(f"`moescope {arguments[0]}`, from a cold start", f"{seconds * 1e3:,.0f}", "", "")


def run(flat, layers, experts, gpus):
    cells = layers * experts * gpus * WINDOWS_PER_GPU
    table(
        f"{layers} x {experts}, {gpus} GPUs, {cells:,} cells, in ms",
        "",
        "moescope",
        "Row per expert",
        "Ratio",
    )
    flat.command(FLAT_TABLE)
    exporter = WindowExporter(for_windows(None), new_resource())
    client = CollectorClient.find(load_settings())
    for_us, for_flat, ready = windows(layers, experts, gpus), windows(layers, experts, gpus), {}

    def prepare():
        ready.update(window=next(for_us), rows=flat_rows(next(for_flat)))

    _, *seconds = medians(
        prepare,
        lambda: exporter.export(exporter.encode(ready["window"])),
        lambda: flat.insert_arrow("moe_expert_trace", ready["rows"]),
        rounds=gpus * WINDOWS_PER_GPU - 1,
    )
    compare("Store one window", *seconds)
    compare(
        "Top experts in SQL",
        *medians(lambda: client.sql(BY_EXPERT, "TSV"), lambda: flat.raw_query(BY_EXPERT), rounds=7),
    )
    compare(
        "Hottest (layer, expert) pairs",
        *medians(lambda: client.routing("bench", 3600, 20), lambda: flat.raw_query(HOTTEST), rounds=7),
    )
    command("hot")
    command("sql", BY_EXPERT)


with tempfile.TemporaryDirectory() as folder:
    flat = clickhouse_connect.get_client(interface="chdb", path=folder)
    for shape in [(32, 8, 1), (58, 256, 8)]:
        with collector():
            run(flat, *shape)
    flat.close()
command("--help")
