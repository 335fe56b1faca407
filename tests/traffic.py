"""A small fleet with a past, for tests of what people look at.

Two replicas of four ranks serve three tenants. A quarter of the way in, replica "a" gets a new placement.
Half way, "b" is deployed at a new revision. For the last quarter, the tenant "initech" floods one expert, and
one rank of "b" is slow. "a" measures its slots; "b" does not.
"""

import time
import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from moescope_schema.window import Audit, Bucket, Placement, Source, Window
from support import wait_until

REPLICAS, RANKS, TOP_K, WINDOW_S, STEPS = ("a", "b"), 4, 2, 10, 100
TENANTS = {"acme": 3000, "globex": 1500, "initech": 500}  # decode tokens in a rank's window
FLOODING_TENANT, HOT_LAYER, HOT_EXPERT = "initech", 2, 5
SLOW_REPLICA, SLOW_RANK = "b", 2
LAYER_US = 200


@dataclass(frozen=True)
class Traffic:
    """`minutes` of windows from `since` to `until`. Layers count from 1, and `experts` divides by RANKS."""

    model: str = "fleet"
    layers: int = 4
    experts: int = 8
    minutes: int = 20
    until: int = field(default_factory=lambda: int(time.time()) // 60 * 60)

    @property
    def since(self):
        return self.until - self.minutes * 60

    @property
    def replaced_s(self):
        return self.since + self.minutes * 15

    @property
    def deployed_s(self):
        return self.since + self.minutes * 30

    @property
    def incident_s(self):
        return self.since + self.minutes * 45

    @cached_property
    def windows(self):
        """In the order of time. Each ends a few seconds into its span of 10."""
        random = np.random.default_rng(0)
        return [
            self._window(random, replica, rank, span_s)
            for span_s in range(self.since, self.until, WINDOW_S)
            for replica in REPLICAS
            for rank in range(RANKS)
        ]

    def fill(self, collector, windows=None):
        """Sends it all, or these in its place, to a `support.Collector`, and waits for every rollup."""
        windows = windows or self.windows
        batch = max(1, 100_000 // (self.layers * self.experts * 8))
        for first in range(0, len(windows), batch):
            collector.send(*windows[first : first + batch])
        picks = sum(int(window.counts.sum()) for window in windows)
        ours = f"span_s = 3600 AND model = unhex('{self.model.encode().hex()}')"
        for table in ("expert_rollups FINAL WHERE", "expert_breakdowns FINAL WHERE split = 'replica' AND"):
            total = f"SELECT sum(arraySum(token_counts)) AS picks FROM {table} {ours}"

            def is_whole(total=total):
                time.sleep(0.25)  # or asking would slow the rollups, which then rest in proportion
                return int(collector.rows(total)[0]["picks"]) == picks

            wait_until(is_whole, 120)
        return self

    def store_in(self, store):
        """The same for a `Store`."""
        store.writer.submit(self.windows).result()
        store.rollups.catch_up()
        store.breakdowns.catch_up()
        return self

    def counts(self, since=0, until=2**32, replica=(), phase=(), tenant=(), request=()):
        """`[layers, experts]` of the windows that end in `[since, until)`. No labels means all."""
        total = np.zeros((self.layers, self.experts))
        for window in self.windows:
            for bucket, counts in zip(window.buckets, window.counts, strict=True):
                labels = (window.source.replica, bucket.phase, bucket.tenant, bucket.request_id)
                chosen = zip(labels, (replica, phase, tenant, request), strict=True)
                if since <= window.end_ns // 10**9 < until and all(not of or its in of for its, of in chosen):
                    total += counts
        return total

    def placement(self, replica, at_s):
        """`[layers, slots]`: the experts in order, later shifted by one."""
        shift = replica == "a" and at_s >= self.replaced_s
        return np.tile(np.roll(np.arange(self.experts, dtype=np.int32), shift), (self.layers, 1))

    @cached_property
    def _shares(self):
        """Each tenant's `[layers, experts]`, before and during the incident."""
        random = np.random.default_rng(1)
        common = random.lognormal(0, 0.3, (self.layers, self.experts))
        usual = {tenant: common * random.lognormal(0, 0.1, common.shape) for tenant in TENANTS}
        flood = usual[FLOODING_TENANT] * random.lognormal(0, 0.3, common.shape)
        flood[HOT_LAYER - 1, HOT_EXPERT] = 0.8 * flood[HOT_LAYER - 1].sum()
        return [
            {tenant: weights / weights.sum(axis=1, keepdims=True) for tenant, weights in each.items()}
            for each in (usual, usual | {FLOODING_TENANT: flood})
        ]

    def _tokens(self, replica, rank, span_s):
        """By bucket."""
        tokens = {}
        for tenant, usual in TENANTS.items():
            decode = usual * (8 if tenant == FLOODING_TENANT and span_s >= self.incident_s else 1)
            tokens |= {Bucket("decode", tenant): decode, Bucket("prefill", tenant): decode // 2}
        if rank == 0:  # one sampled request, of each tenant in turn
            number = (span_s - self.since) // WINDOW_S
            tokens[Bucket("decode", list(TENANTS)[number % len(TENANTS)], f"{replica}-{number}")] = 200
        return tokens

    def _window(self, random, replica, rank, span_s):
        is_incident = span_s >= self.incident_s
        tokens = self._tokens(replica, rank, span_s)
        shares = self._shares[is_incident]
        counts = np.array(
            [random.multinomial(n * TOP_K, shares[bucket.tenant]) for bucket, n in tokens.items()], np.uint64
        )  # [buckets, layers, experts]
        revision, started_s = "v1", self.since
        if replica == "b" and span_s >= self.deployed_s:
            revision, started_s = "v2", self.deployed_s
        stream = zlib.crc32(f"{self.model} {replica} {rank} {started_s}".encode())
        end_ns = (span_s + 5 + rank) * 10**9
        layer_ids, ones = np.arange(1, self.layers + 1, dtype=np.uint16), np.ones(self.layers, np.uint64)
        held = self.placement(replica, span_s)
        is_new = rank == 0 and (span_s == started_s or (replica == "a" and span_s == self.replaced_s))
        is_slow = is_incident and (replica, rank) == (SLOW_REPLICA, SLOW_RANK)
        layer_ns = LAYER_US * 1000 * (2 if is_slow else 1) * random.uniform(0.98, 1.02, self.layers)
        by_expert, drops = counts.sum(axis=0), np.zeros_like(counts)
        drops[0, HOT_LAYER - 1, HOT_EXPERT] = 4 * is_incident
        counts[0] -= np.minimum(drops[0], counts[0])
        return Window(
            source=Source(self.model, rank, stream, revision, replica, rank, RANKS),
            sequence=(span_s - started_s) // WINDOW_S,
            start_ns=end_ns - WINDOW_S * 10**9,
            end_ns=end_ns,
            top_k=TOP_K,
            buckets=tuple(tokens),
            layer_ids=layer_ids,
            counts=counts,
            gate_sums=(counts * (0.25 + np.arange(self.experts) % 8 / 32)).astype(np.float32),
            steps=ones * STEPS,
            timed_steps=ones * STEPS,
            time_ns=(layer_ns * STEPS).astype(np.uint64),
            audit=Audit(ones * sum(tokens.values()), ones * 16, *[ones * 0] * 4),
            placements=(Placement(span_s * 10**9, RANKS, layer_ids, held),) if is_new else (),
            drops=drops if is_incident else None,
            slot_counts=np.take_along_axis(counts.sum(axis=0), held, axis=1) if replica == "a" else None,
            router_probabilities=(by_expert / by_expert.sum(axis=1, keepdims=True)).astype(np.float32),
            router_biases=(0.01 * (1 - shares["acme"] * self.experts)).astype(np.float32),
        )
