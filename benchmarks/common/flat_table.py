"""The store's baseline: `moe_expert_trace` as a table with a row per expert, in this process."""

import tempfile
import time
from contextlib import closing, contextmanager

import clickhouse_connect
import numpy as np
import pyarrow as pa

CREATE = """
CREATE TABLE moe_expert_trace (
    request_id String, timestamp DateTime64(3, 'UTC'), model LowCardinality(String), layer_idx UInt16,
    expert_idx UInt16, token_count UInt32, gate_score Float32, latency_us UInt32, gpu_id UInt16
) ENGINE = MergeTree PARTITION BY toDate(timestamp) ORDER BY (model, layer_idx, expert_idx, timestamp)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1  -- as durable as ours
"""
WINDOWS_PER_INSERT = 128
# Questions that both stores answer as written, once they are given a condition on the rows.
BY_EXPERT = """SELECT expert_idx, sum(token_count) AS tokens, avg(latency_us) AS avg_lat, count() AS hits
FROM moe_expert_trace WHERE {} GROUP BY expert_idx ORDER BY tokens DESC LIMIT 20"""
HOTTEST = """SELECT layer_idx, expert_idx, sum(token_count) AS tokens
FROM moe_expert_trace WHERE {} GROUP BY layer_idx, expert_idx ORDER BY tokens DESC LIMIT 20"""


class FlatTable:
    def __init__(self, client):
        self.client = client
        client.command(CREATE)

    def insert(self, windows, clock=time.perf_counter):
        """Returns the seconds in the inserts alone, without making their rows."""
        seconds = 0
        for first in range(0, len(windows), WINDOWS_PER_INSERT):
            rows = trace_rows(windows[first : first + WINDOWS_PER_INSERT])
            started = clock()
            self.client.insert_arrow("moe_expert_trace", rows)
            seconds += clock() - started
        return seconds

    def sql(self, statement):
        return self.client.raw_query(statement, fmt="TSV").decode()


@contextmanager
def flat_table():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(clickhouse_connect.get_client(interface="chdb", path=folder)) as client,
    ):
        yield FlatTable(client)


def trace_rows(windows):
    """An idle expert has no row, as in our view."""
    counts = np.concatenate([window.counts for window in windows]).astype(
        np.uint32
    )  # [buckets, layers, experts]
    gate_sums, is_busy = np.concatenate([window.gate_sums for window in windows]), counts > 0
    _, layer, expert = np.indices(counts.shape, np.uint16)
    owners = [(window, bucket) for window in windows for bucket in window.buckets]
    owner, picks = np.repeat(np.arange(len(owners)), is_busy.sum(axis=(1, 2))), counts[is_busy]

    def repeated(value_of, kind):
        return pa.array([value_of(*each) for each in owners], kind).take(owner)

    return pa.table(
        {
            "request_id": repeated(lambda _, bucket: bucket.request_id, pa.string()),
            "timestamp": repeated(lambda window, _: window.end_ns // 10**6, pa.timestamp("ms", "UTC")),
            "model": repeated(lambda window, _: window.source.model, pa.string()),
            "layer_idx": layer[is_busy],
            "expert_idx": expert[is_busy],
            "token_count": picks,
            "gate_score": gate_sums[is_busy] / picks.astype(np.float32),
            "latency_us": picks * np.uint32(3),
            "gpu_id": repeated(lambda window, _: window.source.gpu_id, pa.uint16()),
        }
    )
