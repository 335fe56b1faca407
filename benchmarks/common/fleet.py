"""A simulated fleet. The same sender and span always give the same window."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.common.routing import skewed_shares
from benchmarks.common.workloads import Workload
from moescope_schema.window import Audit, Bucket, Placement, Source, Window

TOKENS, REQUEST_TOKENS, STEPS = 10_000, 300, 300  # in a window
TENANTS = 12
PHASES = ("prefill", "decode")


@dataclass(frozen=True)
class Fleet:
    """Every fourth replica does prefill, and the others decode. Ranks end their windows one after another."""

    workload: Workload
    since: int  # in Unix seconds, where span 0 starts
    seed: int = 0
    model: str = "bench"
    tenants: float = 1.2  # buckets in a window, on average: of tenants,
    requests: float = 0.1  # and of sampled requests
    is_placed: bool = True  # replicas report a placement every 12 spans, and every eighth counts by slot
    span_s: float = 10
    first_sender: int = 0
    hot_from: float = np.inf  # the span in which one expert becomes hot

    @property
    def senders(self):
        return range(self.first_sender, self.first_sender + self.workload.ranks)

    def end_ns(self, sender, span):
        part = (sender - self.first_sender) / self.workload.ranks
        return self.since * 10**9 + int((span + part) * self.span_s * 1000) * 10**6

    def window(self, sender, span):
        size, random = self.workload, np.random.default_rng([self.seed, sender, span])
        replica, rank = divmod(sender, size.replica_ranks)
        phase = PHASES[replica % 4 > 0]
        tenants, requests = (int(mean + random.random()) for mean in (self.tenants, self.requests))
        names = [f"tenant-{(replica + rank % 4 + number) % TENANTS}" for number in range(tenants)]
        buckets = [Bucket(phase, name) for name in names]
        buckets += [Bucket(phase, names[0], f"request-{sender}-{span}-{each}") for each in range(requests)]
        picks = _shares(size, self.seed, phase, span >= self.hot_from) * size.top_k
        counts = [self._counts(picks * (TOKENS / tenants), random) for _ in range(tenants)]
        counts += [random.poisson(picks * REQUEST_TOKENS) for _ in range(requests)]
        counts = np.array(counts, np.uint64)
        gates = [(1 + 0.16 * self._noise(random)) / size.top_k for _ in buckets]
        totals, ones = counts.sum(axis=0), np.ones(size.layers, np.uint64)
        end_ns, layer_ids = self.end_ns(sender, span), np.arange(size.layers, dtype=np.uint16)
        held = np.tile(np.arange(size.experts, dtype=np.int32), (size.layers, 1))
        placement = Placement((self.since - 3600) * 10**9, size.replica_ranks, layer_ids, held)
        return Window(
            source=Source(self.model, sender, sender, "v1", f"replica-{replica}", rank, size.replica_ranks),
            sequence=span,
            start_ns=end_ns - 10**10,
            end_ns=end_ns,
            top_k=size.top_k,
            buckets=tuple(buckets),
            layer_ids=layer_ids,
            counts=counts,
            gate_sums=counts.astype(np.float32) * np.array(gates),
            steps=ones * STEPS,
            timed_steps=ones * STEPS,
            time_ns=random.integers(6e7, 7e7, size.layers, np.uint64),
            audit=Audit(totals.sum(axis=1) // size.top_k, *[ones * 0] * 5),
            placements=(placement,) if self.is_placed and rank == 0 and span % 12 == 0 else (),
            slot_counts=totals if self.is_placed and replica % 8 == 0 else None,
        )

    def span(self, span, senders=None):
        return [self.window(sender, span) for sender in senders or self.senders]

    def _counts(self, mean, random):
        return np.maximum(mean + np.sqrt(mean) * self._noise(random) + 0.5, 0)

    def _noise(self, random):
        """`[layers, experts]`, from a random place in a long run. Drawing it anew would be slow."""
        noise, cells = _long_noise(self.seed), self.workload.layers * self.workload.experts
        first = random.integers(len(noise) - cells)
        return noise[first : first + cells].reshape(self.workload.layers, -1)


def picks_of(windows):
    return sum(int(window.counts.sum()) for window in windows)


@cache
def _long_noise(seed):
    return np.random.default_rng(seed).standard_normal(2**23, np.float32)


@cache
def _shares(size, seed, phase, is_hot):
    shares = skewed_shares(size.layers, size.experts, [seed, PHASES.index(phase)])
    if is_hot:
        layer = shares[size.layers // 3]
        layer[layer.argmin()] = max(0.11, 5 / size.experts)
        layer /= layer.sum()
    return shares.astype(np.float32)
