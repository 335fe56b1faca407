"""Shares a little of ClickHouse among all who watch, so that open pages cannot starve ingest."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable

from anyio import CapacityLimiter, to_thread

from moescope_collector.errors import BusyError

SEATS = 3
MAX_WAITING = 200
KEPT_S = 2  # once stale, for those who asked in time and still wait for a seat


class Turns:
    """A few questions are worked on at once. The rest wait without a thread, and equal ones share an answer.

    Use it from one event loop.
    """

    def __init__(self) -> None:
        self._seats = asyncio.Semaphore(SEATS)
        self._threads = CapacityLimiter(SEATS)  # its own, so that other routes keep theirs
        self._waiting = 0
        self._answers: dict[Hashable, tuple[float, asyncio.Task[bytes]]] = {}  # and when each is stale

    async def answer(
        self,
        question: Hashable,
        work: Callable[[], bytes],
        fresh_s: float,
        has_left: Callable[[], Awaitable[bool]],
    ) -> bytes:
        """The answer also serves those who ask the same within `fresh_s` of when its work began."""
        asked_s = time.monotonic()
        if not (answer := self._fresh(question, asked_s)):
            await self._take_seat()
            try:
                if await has_left():
                    raise BusyError("The request was abandoned.")
                if not (answer := self._fresh(question, asked_s)):
                    return await self._begin(question, work, fresh_s)
            finally:
                self._seats.release()
        return await asyncio.shield(answer)

    async def _take_seat(self) -> None:
        if self._waiting >= MAX_WAITING:
            raise BusyError("Too many panels are waiting for ClickHouse. Try again shortly.")
        self._waiting += 1
        try:
            await self._seats.acquire()
        finally:
            self._waiting -= 1

    def _fresh(self, question: Hashable, asked_s: float) -> asyncio.Task[bytes] | None:
        stale_s, answer = self._answers.get(question, (asked_s, None))
        has_failed = answer and answer.done() and (answer.cancelled() or answer.exception())
        return answer if asked_s < stale_s and not has_failed else None

    def _begin(self, question: Hashable, work: Callable[[], bytes], fresh_s: float) -> asyncio.Task[bytes]:
        now_s = time.monotonic()
        self._answers = {key: kept for key, kept in self._answers.items() if kept[0] > now_s - KEPT_S}
        answer = asyncio.create_task(to_thread.run_sync(work, limiter=self._threads))
        self._answers[question] = now_s + fresh_s, answer
        return answer
