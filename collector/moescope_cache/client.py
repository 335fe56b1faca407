"""The two clients. They differ only in how they wait."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Self

from moescope_cache import operations, removing
from moescope_cache.address import default_url
from moescope_cache.journal import Journal, reporting
from moescope_cache.link import AsyncLink, Link
from moescope_cache.operations import Operations
from moescope_cache.query import (
    BadInputError,
    Embedding,
    Query,
    Scope,
    checked_name,
    checked_number,
    checked_query,
)
from moescope_cache.results import Invalidation, Lookup, Write
from moescope_cache.steps import Steps

Decision = tuple[str, float]  # a model, and the confidence in it

GATEWAY = "gateway"
DEFAULT_TTL_S = 3600
DEFAULT_TIMEOUT_S = 0.1
DEFAULT_MAX_DECISIONS = 200_000
PATIENT_TIMEOUT_S = 2  # for work that no request waits for


class _Client:
    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        max_decisions: int = DEFAULT_MAX_DECISIONS,
        report: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        """Connects on first use, by default to MOESCOPE_REDIS_URL or else the local collector's own Redis.

        `name` tells this gateway from others on dashboards and in alerts. `max_decisions` is for each scope.
        `report` takes the batches of events that would otherwise go to the collector through Redis.
        """
        url = url or default_url()
        timeout_s = checked_number("timeout_s", timeout_s, 0.001, 60)
        gateway = GATEWAY if name is None else checked_name("name", f"{GATEWAY}/{checked_name('name', name)}")
        self._patient = Link(url, max(timeout_s, PATIENT_TIMEOUT_S))
        self._journal = Journal(gateway, report or self._report_through_redis)
        self._operations = Operations(self._journal, max_decisions)
        self._open(url, timeout_s)

    def flush(self) -> None:
        """Reports the lookups and decisions so far. It happens anyway each second, and on closing."""
        self._journal.flush()

    def _open(self, url: str, timeout_s: float) -> None:
        raise NotImplementedError

    def _report_through_redis(self, batches: list[bytes]) -> None:
        while batches:
            self._patient.run(reporting(batches[0]))
            del batches[0]

    def _remember(self, query: Query, decision: object, ttl_s: float) -> Steps[Lookup]:
        if not (isinstance(decision, tuple | list) and len(decision) == 2):
            raise BadInputError("compute must return a pair: (model, confidence)")
        model, confidence = decision
        written = yield from self._operations.put(query, model, confidence, ttl_s, None)
        return Lookup(False, model, float(confidence), problem=written.problem)

    def _finish(self) -> None:
        self.flush()
        self._patient.close()


class RoutingCache(_Client):
    """Make one for a process, and share it between threads. Only bad input raises."""

    def _open(self, url: str, timeout_s: float) -> None:
        self._link = Link(url, timeout_s)

    def lookup(
        self,
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
    ) -> Lookup:
        """The decision for this very query, or with `min_similarity` for the nearest by cosine."""
        return self._link.run(self._operations.lookup(checked_query(text, embedding, scope), min_similarity))

    def put(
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
        query = checked_query(text, embedding, scope)
        return self._link.run(self._operations.put(query, model, confidence, ttl_s, compute_ms))

    def get_or_compute(
        self,
        compute: Callable[[], Decision],
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
        ttl_s: float = DEFAULT_TTL_S,
    ) -> Lookup:
        """On a miss, calls `compute` and stores its (model, confidence). The answer always has a model."""
        query = checked_query(text, embedding, scope)
        if found := self._link.run(self._operations.lookup(query, min_similarity)):
            return found
        computed = self._link.run(self._remember(query, compute(), ttl_s))
        computed.problem = computed.problem or found.problem
        return computed

    def invalidate(self, *, model: str | None = None, scope: Scope | None = None) -> Invalidation:
        """Removes the decisions for a model, those of a scope, or those for a model in a scope."""
        return self._patient.run(removing.invalidate(model, scope))

    def state(self, model: str) -> dict[str, Any] | None:
        """A model's live routing, as the collector last wrote it. None if it is not known."""
        return self._link.run(operations.state(model))

    def close(self) -> None:
        self._finish()
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncRoutingCache(_Client):
    """`RoutingCache` for asyncio."""

    def _open(self, url: str, timeout_s: float) -> None:
        self._link = AsyncLink(url, timeout_s)

    async def lookup(
        self,
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
    ) -> Lookup:
        query = checked_query(text, embedding, scope)
        return await self._link.run(self._operations.lookup(query, min_similarity))

    async def put(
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
        query = checked_query(text, embedding, scope)
        return await self._link.run(self._operations.put(query, model, confidence, ttl_s, compute_ms))

    async def get_or_compute(
        self,
        compute: Callable[[], Decision | Awaitable[Decision]],
        *,
        text: str | None = None,
        embedding: Embedding | None = None,
        scope: Scope = "",
        min_similarity: float | None = None,
        ttl_s: float = DEFAULT_TTL_S,
    ) -> Lookup:
        query = checked_query(text, embedding, scope)
        if found := await self._link.run(self._operations.lookup(query, min_similarity)):
            return found
        decision = compute()
        if inspect.isawaitable(decision):
            decision = await decision
        computed = await self._link.run(self._remember(query, decision, ttl_s))
        computed.problem = computed.problem or found.problem
        return computed

    async def invalidate(self, *, model: str | None = None, scope: Scope | None = None) -> Invalidation:
        return await asyncio.to_thread(self._patient.run, removing.invalidate(model, scope))

    async def state(self, model: str) -> dict[str, Any] | None:
        return await self._link.run(operations.state(model))

    async def close(self) -> None:
        await asyncio.to_thread(self._finish)
        await self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
