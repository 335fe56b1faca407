"""Gives each token its bucket, out of a fixed number that is reused as requests come and go."""

import threading
import weakref
import zlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch

from moescope_schema.limits import as_label
from moescope_schema.window import Bucket

PHASES = ("", "prefill", "decode")  # these have the first buckets, for good
NOT_TRAFFIC = "not traffic"  # in place of a phase: an engine's health check, say, which counts as padding
OTHER = "other"
MIN_BUCKETS = 2 * len(PHASES)  # each phase, and its overflow
MAX_BATCH_TOKENS = 2**24
IGNORED = -1  # in place of a bucket: the token is padding
NOT_BORROWED = frozenset(range(IGNORED, len(PHASES)))
REMEMBERED_REQUESTS = 8192


class Request(NamedTuple):
    """Consecutive tokens of a step. `phase` is "prefill", "decode" or unknown."""

    tokens: int
    phase: str = ""
    tenant: str = ""
    id: str = ""


Requests = Iterable[tuple[int, str, str, str]]


@dataclass(frozen=True, eq=False)
class Batch:
    """Whose tokens a step runs. Its buckets keep their labels for as long as it exists."""

    description: torch.Tensor  # int32 [1 + tokens], on the host: the number of tokens, then each one's bucket
    borrowed: frozenset[int]  # the buckets that are not a phase's own

    @property
    def tokens(self) -> int:
        return len(self.description) - 1


EMPTY_BATCH = Batch(torch.from_numpy(np.zeros(1, np.int32)), frozenset())


def phase_bucket(phase: str) -> int:
    if phase not in PHASES:
        raise ValueError(f'phase must be "prefill", "decode" or "", not {phase!r}')
    return PHASES.index(phase)


class BucketTable:
    """The engine's threads borrow buckets. The sender takes them back: `mark`, read the totals, `sweep`."""

    def __init__(self, capacity: int, sample_rate: float) -> None:
        self._capacity = capacity
        self._sample_below = sample_rate * 2**32
        self._lock = threading.Lock()
        self._buckets = {(phase, "", ""): bucket for bucket, phase in enumerate(PHASES)}
        self._free = list(range(capacity - 1, len(PHASES) - 1, -1))  # the lowest last
        self._sampled = 0
        self._batches: weakref.WeakSet[Batch] = weakref.WeakSet()
        self._wanted: set[int] = set()
        # A request is in many steps, and its bucket can change only at a sweep.
        self._bucket_of = lru_cache(REMEMBERED_REQUESTS)(self._find_bucket)

    def assign(self, requests: Requests, default_phase: str = "") -> Batch:
        """An engine waits for this before each step, so no Python runs for a request that it has seen."""
        if not (columns := list(zip(*requests, strict=True))):
            return EMPTY_BATCH
        lengths, phases, tenants, request_ids = columns
        is_decode = lengths.count(1) == len(lengths)
        tokens = len(lengths) if is_decode else sum(lengths)
        if tokens > MAX_BATCH_TOKENS or not (is_decode or min(lengths) >= 0):
            raise ValueError(f"requests must have 0 or more tokens each, and {MAX_BATCH_TOKENS} at most")
        with self._lock:
            buckets = list(map(self._bucket_of, phases, tenants, request_ids, repeat(default_phase)))
            description = np.frombuffer(array("i", [tokens, *buckets]), np.int32)
            if not is_decode:
                description = description.repeat((1, *lengths))
            batch = Batch(torch.from_numpy(description), frozenset(buckets) - NOT_BORROWED)
            if batch.borrowed:
                self._batches.add(batch)
                self._wanted |= batch.borrowed
            return batch

    def extent(self) -> int:
        """How many buckets a reading needs."""
        with self._lock:
            return max(self._buckets.values()) + 1

    def labels(self) -> dict[int, Bucket]:
        with self._lock:
            buckets = dict(self._buckets)
        return {bucket: Bucket(*map(as_label, key)) for key, bucket in buckets.items()}

    def mark(self) -> None:
        with self._lock:
            self._wanted = set(range(len(PHASES))).union(*(batch.borrowed for batch in self._batches))

    def sweep(self) -> None:
        """Frees the buckets that no batch has held since `mark`. All their picks have been read."""
        with self._lock:
            self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket in self._wanted}
            self._free = sorted(set(range(self._capacity)) - self._wanted, reverse=True)
            self._sampled = sum(request_id != "" for _, _, request_id in self._buckets)
            self._bucket_of.cache_clear()

    def _find_bucket(self, phase: str, tenant: str, request_id: str, default_phase: str) -> int:
        if phase == NOT_TRAFFIC:
            return IGNORED
        key = (phase or default_phase, tenant or "", request_id if self._is_sampled(request_id) else "")
        return self._buckets[key] if key in self._buckets else self._borrow(*key)

    def _is_sampled(self, request_id: str) -> bool:
        """By a hash, so that every step and every rank agrees."""
        if request_id in ("", None):
            return False
        return zlib.crc32(str(request_id).encode("utf-8", "replace")) < self._sample_below

    def _borrow(self, phase: str, tenant: str, request_id: str) -> int:
        """Without room, a sampled request joins its tenant, and a tenant joins "other"."""
        phase_bucket(phase)
        has_room = len(self._free) > len(PHASES)  # the last ones are kept for "other"
        if request_id != "" and not (has_room and self._sampled < self._capacity // 2):
            request_id = ""
        if not has_room and (phase, tenant, request_id) not in self._buckets:
            tenant = OTHER
        if (key := (phase, tenant, request_id)) not in self._buckets:
            self._buckets[key] = self._free.pop()
            self._wanted.add(self._buckets[key])
            self._sampled += request_id != ""
        return self._buckets[key]
