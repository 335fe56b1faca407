"""What the cache does, written once. The two clients differ only in how they wait."""

import asyncio
import inspect
import json
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, ClassVar, ParamSpec, Self

from moescope_cache import finding, removing
from moescope_cache.address import default_url
from moescope_cache.commands import UnavailableError
from moescope_cache.journal import Journal, add_to_stream
from moescope_cache.keys import STATE
from moescope_cache.link import AsyncLink, BlockingLink, Result, finish
from moescope_cache.query import (
    BadInputError,
    Embedding,
    Query,
    Scope,
    checked_name,
    checked_number,
    checked_query,
    direction,
    scope_name,
)
from moescope_cache.results import Invalidation, Lookup, Write
from moescope_cache.storing import Choice, store

logger = logging.getLogger("moescope")

Decision = tuple[str, float]  # a model, and the confidence in it
Options = ParamSpec("Options")

GATEWAY = "gateway"
DEFAULT_TTL_S = 3600
MAX_TTL_S = 365 * 86_400
MAX_COMPUTE_MS = 60_000
PATIENT_TIMEOUT_S = 2  # for work that no request waits for
REMEMBERED_MISSES = 4096
WARN_EVERY_S = 60


class _Client:
    _new_link: ClassVar[type[BlockingLink | AsyncLink]]

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        timeout_s: float = 0.1,
        max_decisions: int = 200_000,
        report: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        """Connects on first use, by default to MOESCOPE_REDIS_URL or else the local collector's own Redis.

        `name` tells this gateway from others on dashboards and in alerts. `max_decisions` is for each scope.
        `report` takes the batches of events that would otherwise go to the collector through Redis.
        """
        url = url or default_url()
        timeout_s = checked_number("timeout_s", timeout_s, 0.001, 60)
        gateway = GATEWAY if name is None else checked_name("name", f"{GATEWAY}/{checked_name('name', name)}")
        self._max_decisions = int(checked_number("max_decisions", max_decisions, 1, 2**32))
        self._link = self._new_link(url, timeout_s)
        patient_s = max(timeout_s, PATIENT_TIMEOUT_S)
        self._patient = self._new_link(url, patient_s)
        self._reporting = link = BlockingLink(url, patient_s)  # on the journal's thread
        self._journal = Journal(gateway, report or (lambda batches: finish(link.run(add_to_stream, batches))))
        self._missed_at: OrderedDict[str, float] = OrderedDict()  # by digest
        self._quiet_until = 0.0

    def flush(self) -> None:
        """Reports the lookups and decisions so far. It happens anyway each second, and on closing."""
        self._journal.flush()

    async def _lookup(
        self,
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
    ) -> Lookup:
        """The decision for this very query, or with `min_similarity` for the nearest by cosine."""
        return await self._find(checked_query(text, embedding, scope), min_similarity)

    async def _put(
        self,
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        model: str,
        confidence: float,
        ttl_s: float = DEFAULT_TTL_S,
        compute_ms: float | None = None,
    ) -> Write:
        """`compute_ms` is what the decision took. By default, it is the time since this query missed."""
        return await self._store(checked_query(text, embedding, scope), model, confidence, ttl_s, compute_ms)

    async def _get_or_compute(
        self,
        compute: Callable[[], Decision | Awaitable[Decision]],
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
        ttl_s: float = DEFAULT_TTL_S,
    ) -> Lookup:
        """On a miss, calls `compute` and stores its (model, confidence). The answer always has a model."""
        query = checked_query(text, embedding, scope)
        if found := await self._find(query, min_similarity):
            return found
        decision = compute()
        if inspect.isawaitable(decision) and self._new_link is AsyncLink:
            decision = await decision
        if not (isinstance(decision, tuple | list) and len(decision) == 2):
            raise BadInputError("compute must return a pair: (model, confidence)")
        model, confidence = decision
        written = await self._store(query, model, confidence, ttl_s, None)
        return Lookup(False, model, float(confidence), problem=written.problem or found.problem)

    async def _invalidate(self, *, model: str | None = None, scope: Scope | None = None) -> Invalidation:
        """Removes the decisions for a model, those of a scope, or those for a model in a scope."""
        if model is None and scope is None:
            raise BadInputError("give a model, a scope or both")
        model = None if model is None else checked_name("model", model)
        name = None if scope is None else scope_name(scope)
        try:
            return await self._patient.run(removing.invalidate, model, name)
        except UnavailableError as error:  # it never got a turn
            return Invalidation(0, str(error))

    async def _state(self, model: str) -> dict[str, Any] | None:
        """A model's live routing, as the collector last wrote it. None if it is not known."""
        key = STATE + checked_name("model", model)
        try:
            [document] = await self._link.run(lambda redis: redis(("GET", key)))
        except UnavailableError:
            return None
        return json.loads(document) if document else None

    async def _disconnect(self) -> None:
        for link in (self._link, self._patient, self._reporting):
            await link.close()

    async def _find(self, query: Query, min_similarity: float | None) -> Lookup:
        started = time.perf_counter()
        try:
            if min_similarity is None:
                outcome, found = await self._link.run(finding.exact, query)
            elif query.vector is None:
                raise BadInputError("min_similarity needs an embedding; text is only matched exactly")
            else:
                least = checked_number("min_similarity", min_similarity, -1, 1)
                outcome, found = await self._link.run(finding.nearest, query, direction(query.vector), least)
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

    async def _store(
        self, query: Query, model: str, confidence: float, ttl_s: float, compute_ms: float | None
    ) -> Write:
        model, confidence = checked_name("model", model), checked_number("confidence", confidence, 0, 1)
        ttl_ms = round(checked_number("ttl_s", ttl_s, 0.001, MAX_TTL_S) * 1000)
        missed_at = self._missed_at.pop(query.digest, None)
        if compute_ms is not None:
            compute_ms = checked_number("compute_ms", compute_ms, 0, MAX_COMPUTE_MS)
        elif missed_at and (since_ms := (time.perf_counter() - missed_at) * 1000) <= MAX_COMPUTE_MS:
            compute_ms = since_ms
        problem = None
        try:
            await self._link.run(store, query, Choice(model, confidence, ttl_ms), self._max_decisions)
        except UnavailableError as error:
            self._warn(problem := str(error))
        # The gateway routed the request, whether or not Redis took the decision.
        self._journal.record("decision", query.scope, model, confidence, None, compute_ms)
        return Write(problem is None, query.digest, problem)

    def _warn(self, problem: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + WARN_EVERY_S
            logger.warning("Routing cache: %s", problem)


def _blocking(method: Callable[Options, Coroutine[Any, Any, Result]]) -> Callable[Options, Result]:
    return wraps(method)(lambda *arguments, **options: finish(method(*arguments, **options)))


class RoutingCache(_Client):
    """Make one for a process, and share it between threads. Only bad input raises."""

    _new_link = BlockingLink
    lookup = _blocking(_Client._lookup)
    put = _blocking(_Client._put)
    get_or_compute = _blocking(_Client._get_or_compute)
    invalidate = _blocking(_Client._invalidate)
    state = _blocking(_Client._state)

    def close(self) -> None:
        self.flush()
        finish(self._disconnect())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncRoutingCache(_Client):
    """`RoutingCache` for asyncio. Its `compute` may be async."""

    _new_link = AsyncLink
    lookup = _Client._lookup
    put = _Client._put
    get_or_compute = _Client._get_or_compute
    invalidate = _Client._invalidate
    state = _Client._state

    async def close(self) -> None:
        await asyncio.to_thread(self.flush)
        await self._disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
