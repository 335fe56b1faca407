"""What the cache does, written once for the sync client, the async client and the HTTP API."""

import json
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from moescope_cache.journal import Journal
from moescope_cache.link import UnavailableError
from moescope_cache.query import (
    MAX_TTL_S,
    BadInputError,
    Query,
    Scope,
    checked_name,
    checked_number,
    direction,
    scope_name,
)
from moescope_cache.results import Invalidation, Lookup, Write
from moescope_cache.scripts import Steps, script

logger = logging.getLogger("moescope")

INDEX_PREFIX = b"routing_index:"
STATE_PREFIX = "routing_state:"
NEEDS_REDIS_8 = (
    "Similarity needs the Vector Sets of Redis 8, and this server has none. Only exact matches can be found."
)
ROUNDING = 1e-6  # of a cosine in float32, which must not keep a vector from matching its own multiple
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
        vector = b"" if query.vector is None else direction(query.vector)
        problem = None
        try:
            reply = yield from script(
                "put", *_named(query), vector, model, confidence, ttl_ms, self._max_decisions
            )
            _check_length(query, reply)
        except UnavailableError as error:
            self._warn(problem := str(error))
        # The gateway routed the request, whether or not Redis took the decision.
        self._journal.record("decision", query.scope, model, confidence, None, compute_ms)
        return Write(problem is None, query.digest, problem)

    def _warn(self, problem: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + WARN_EVERY_S
            logger.warning("Routing cache: %s", problem)


def invalidate(model: str | None, scope: Scope | None) -> Steps[Invalidation]:
    """In short steps, so that lookups go on meanwhile."""
    if model is None and scope is None:
        raise BadInputError("give a model, a scope or both")
    model = "" if model is None else checked_name("model", model)
    removed = 0
    try:
        for name in (yield from _scopes()) if scope is None else {scope_name(scope).encode()}:
            cursor = None
            while cursor != b"0":
                cursor, count = yield from script("invalidate", name, model, cursor or 0)
                removed += count
    except UnavailableError as error:
        return Invalidation(removed, str(error))
    return Invalidation(removed)


def state(model: str) -> Steps[dict[str, Any] | None]:
    try:
        document = yield (b"GET", STATE_PREFIX + checked_name("model", model))
    except UnavailableError:
        return None
    return json.loads(document) if document else None


def _scopes() -> Steps[set[bytes]]:
    scopes, cursor = set[bytes](), None
    while cursor != b"0":
        cursor, keys = yield (b"SCAN", cursor or 0, b"MATCH", INDEX_PREFIX + b"*", b"COUNT", 2000)
        scopes.update(key.removeprefix(INDEX_PREFIX) for key in keys)
    return scopes


def _find(query: Query, min_similarity: float | None) -> Steps[tuple[str, Lookup]]:
    """The outcome, as the journal names it, and the answer."""
    if min_similarity is None:
        reply = yield from script("get", *_named(query))
    elif query.vector is None:
        raise BadInputError("min_similarity needs an embedding; text is only matched exactly")
    else:
        least = checked_number("min_similarity", min_similarity, -1, 1)
        reply = yield from script("nearest", *_named(query), direction(query.vector), least - ROUNDING)
    _check_length(query, reply)
    match reply:
        case [b"exact", model, confidence]:
            return "exact", Lookup(True, model.decode(), float(confidence), 1.0)
        case [b"similar", model, confidence, cosine]:
            similarity = min(max(round(float(cosine), 6), least), 1.0)
            return "similar", Lookup(True, model.decode(), float(confidence), similarity)
        case [b"unsupported", None, None]:
            return "miss", Lookup(False, problem=NEEDS_REDIS_8)
        case [b"unsupported", model, confidence]:
            return "exact", Lookup(True, model.decode(), float(confidence), 1.0, NEEDS_REDIS_8)
    return "miss", Lookup(False)


def _named(query: Query) -> tuple[str, str, int]:
    """The first arguments of a script."""
    return query.scope, query.digest, 0 if query.vector is None else len(query.vector)


def _check_length(query: Query, reply: list[Any]) -> None:
    if reply[0] == b"length":
        raise BadInputError(
            f"embedding has length {_named(query)[2]}, but those of its scope have length {int(reply[1])}; "
            "use another scope, or invalidate this one"
        )
