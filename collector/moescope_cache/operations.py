"""What the cache does, written once for the sync client, the async client and the HTTP API."""

import json
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from moescope_cache import finding
from moescope_cache.journal import Journal
from moescope_cache.keys import STATE
from moescope_cache.query import MAX_TTL_S, BadInputError, Query, checked_name, checked_number, direction
from moescope_cache.results import Lookup, Write
from moescope_cache.steps import Steps, UnavailableError
from moescope_cache.storing import Choice, store

logger = logging.getLogger("moescope")

REMEMBERED_MISSES = 4096
MAX_COMPUTE_MS = 60_000
WARN_EVERY_S = 60


class Operations:
    def __init__(self, journal: Journal, max_decisions: int) -> None:
        self._journal = journal
        self._max_decisions = int(checked_number("max_decisions", max_decisions, 1, 2**32))
        self._missed_at: OrderedDict[str, float] = OrderedDict()  # by digest
        self._quiet_until = 0.0

    def lookup(self, query: Query, min_similarity: float | None) -> Steps[Lookup]:
        started = time.perf_counter()
        try:
            outcome, found = yield from _find(query, min_similarity)
        except UnavailableError as error:
            outcome, found = "failed", Lookup(False, problem=str(error))
        ended = time.perf_counter()
        if found.problem:
            self._warn(found.problem)
        if not found.hit:
            self._missed_at[query.digest] = ended
            if len(self._missed_at) > REMEMBERED_MISSES:
                with suppress(KeyError):  # other threads have emptied it
                    self._missed_at.popitem(last=False)
        lookup_ms = (ended - started) * 1000
        self._journal.record(outcome, query.scope, found.model, found.confidence, found.similarity, lookup_ms)
        return found

    def put(
        self, query: Query, model: str, confidence: float, ttl_s: float, compute_ms: float | None
    ) -> Steps[Write]:
        model, confidence = checked_name("model", model), checked_number("confidence", confidence, 0, 1)
        ttl_ms = round(checked_number("ttl_s", ttl_s, 0.001, MAX_TTL_S) * 1000)
        missed_at = self._missed_at.pop(query.digest, None)
        if compute_ms is not None:
            compute_ms = checked_number("compute_ms", compute_ms, 0, MAX_COMPUTE_MS)
        elif missed_at and (since_ms := (time.perf_counter() - missed_at) * 1000) <= MAX_COMPUTE_MS:
            compute_ms = since_ms
        problem = None
        try:
            yield from store(query, Choice(model, confidence, ttl_ms), self._max_decisions)
        except UnavailableError as error:
            self._warn(problem := str(error))
        # The gateway routed the request, whether or not Redis took the decision.
        self._journal.record("decision", query.scope, model, confidence, None, compute_ms)
        return Write(problem is None, query.digest, problem)

    def _warn(self, problem: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + WARN_EVERY_S
            logger.warning("Routing cache: %s", problem)


def state(model: str) -> Steps[dict[str, Any] | None]:
    try:
        [document] = yield [("GET", STATE + checked_name("model", model))]
    except UnavailableError:
        return None
    return json.loads(document) if document else None


def _find(query: Query, min_similarity: float | None) -> Steps[tuple[str, Lookup]]:
    if min_similarity is None:
        return finding.exact(query)
    if query.vector is None:
        raise BadInputError("min_similarity needs an embedding; text is only matched exactly")
    least = checked_number("min_similarity", min_similarity, -1, 1)
    return finding.nearest(query, direction(query.vector), least)
