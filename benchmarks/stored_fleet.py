"""A data folder with an hour of 128 DeepSeek-V3 ranks, and 14 days of their rollups."""

import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from fleet import PICKS_PER_LAYER, STEPS, Fleet
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Audit, Bucket, Placement, Source, Window

MODEL, LAYERS, EXPERTS, TOP_K = "deepseek-v3", 58, 256, 8
RANKS, TENANTS, DAYS = 8, 8, 14
LAYER_IDS = np.arange(3, 3 + LAYERS, dtype=np.uint16)


@dataclass(frozen=True)
class Hour:
    """Every fourth replica does prefill, and every eighth measures its slots. Each serves four tenants, and
    has a sampled request in every other window of its first rank."""

    since: int
    replicas: int = 16

    def store_in(self, store, minutes=60):
        for sequence in range(minutes * 6):
            windows = [self.window(sender, sequence) for sender in range(self.replicas * RANKS)]
            store.writer.submit(windows).result()

    def window(self, sender, sequence):
        replica, rank = divmod(sender, RANKS)
        counts, gates = Fleet(LAYERS, EXPERTS, range(1), 1, 0).routing()
        counts = counts.reshape(1, LAYERS, EXPERTS).astype(np.uint64)
        phase, tenant = "decode" if replica % 4 else "prefill", f"tenant-{(replica + rank % 4) % TENANTS}"
        buckets = (Bucket(phase, tenant),)
        if rank == 0 and (sequence + replica) % 2:
            buckets += (Bucket(phase, tenant, f"request-{replica}-{sequence}"),)
            counts = np.concatenate([counts, counts // 100])
        ones, held = np.ones(LAYERS, np.uint64), np.tile(np.arange(EXPERTS, dtype=np.int32), (LAYERS, 1))
        end_ns = (self.since + sequence * 10) * 10**9 + sender * 10**10 // (self.replicas * RANKS)
        placement = Placement((self.since - 10) * 10**9, RANKS, LAYER_IDS, held)
        return Window(
            source=Source(MODEL, rank, sender, "v1", f"replica-{replica}", rank, RANKS),
            sequence=sequence,
            start_ns=end_ns - 10**10,
            end_ns=end_ns,
            top_k=TOP_K,
            buckets=buckets,
            layer_ids=LAYER_IDS,
            counts=counts,
            gate_sums=counts.astype(np.float32) * gates.reshape(LAYERS, EXPERTS),
            steps=ones * STEPS,
            timed_steps=ones * STEPS,
            time_ns=np.random.default_rng([sender, sequence]).integers(6e7, 7e7, LAYERS, np.uint64),
            audit=Audit(ones * PICKS_PER_LAYER // TOP_K, *[ones * 0] * 5),
            placements=(placement,) if rank == sequence == 0 else (),
            slot_counts=None if replica % 8 else counts.sum(axis=0),
        )


@contextmanager
def built(folder):
    """The store in that folder, and its hour. An empty one is filled first."""
    with closing(Store.open(None, folder)) as store:
        if not (since := store.database.state().get("benchmark_hour")):
            print("Storing the hour...", file=sys.stderr)
            Hour(since := int(time.time()) // 3600 * 3600 - 3600).store_in(store)
            print("Rolling it up, and copying it into the past...", file=sys.stderr)
            store.rollups.catch_up()
            store.breakdowns.catch_up()
            copy_into_the_past(store, since)
            store.database.run("set_state", name="benchmark_hour", value=since)
        store.rollups.catch_up()
        store.breakdowns.catch_up()
        yield store, Hour(since)


def copy_into_the_past(store, since):
    """All that a query over 14 days reads: every hour, the first hour's minutes, and the small tables."""

    def copy(table, times, where, hours, others=""):
        shifted = ", ".join(f"{column} - toIntervalHour(number) AS {column}" for column in times.split())
        rows = f"(SELECT * FROM {table} FINAL WHERE {where} AND start >= {since}) AS rows"
        for first in hours[::24]:
            copies = f"ARRAY JOIN range({first}, {min(first + 24, hours.stop)}) AS number"
            insert(f"INSERT INTO {table} SELECT rows.* REPLACE ({shifted}{others}) FROM {rows} {copies}")

    def insert(statement):
        store.database.change_schema([statement + " SETTINGS max_block_size = 1024"])

    past, oldest = range(1, DAYS * 24), range(DAYS * 24 - 1, DAYS * 24)
    for table, times in {
        "expert_rollups": "start first_seen last_seen",
        "expert_breakdowns": "start",
        "traffic_rollups": "start last_seen",
        "rank_rollups": "start first_seen last_seen",
        "gpu_rollups": "start",
    }.items():
        copy(table, times, "span_s = 3600", past)
        copy(table, times, "span_s < 3600", oldest)
    renamed = ", if(request_id = '', '', concat(request_id, '-', toString(number))) AS request_id"
    copy("traffic_rollups", "start last_seen", "span_s = 60", past, renamed)
    moments = f"{since} + 3590 - 10 * number AS at FROM numbers({DAYS * 8640})"
    phases = "arrayJoin(['decode', 'prefill'])"
    insert(
        f"INSERT INTO drift_scores SELECT '{MODEL}', {phases}, at, randCanonical(), 2, "
        f"range(3, 3 + {LAYERS}) AS ids, arrayMap(id -> randCanonical(at + id), ids) FROM (SELECT {moments})"
    )
    insert(f"INSERT INTO collector_reports (lag_s, lagged_windows, timestamp) SELECT 12, 128, {moments}")
