"""Shares a little of ClickHouse among all who watch, so that open pages cannot starve ingest."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable

from anyio import CapacityLimiter, to_thread

from moescope_collector.errors import BusyError

SEATS = 3
MAX_WAITING = 200
FRESH_S = 1  # an answer begun this long before a request came is good enough for it
KEPT_S = 3


class Turns:
    """A few questions are worked on at once. The rest wait without a thread, and equal ones share an answer.

    Use it from one event loop.
    """

    def __init__(self) -> None:
        self._seats = asyncio.Semaphore(SEATS)
        self._threads = CapacityLimiter(SEATS)  # its own, so that other routes keep theirs
        self._waiting = 0
        self._answers: dict[Hashable, tuple[float, asyncio.Task[bytes]]] = {}  # and when each was begun

    async def answer(
        self, question: Hashable, work: Callable[[], bytes], has_left: Callable[[], Awaitable[bool]]
    ) -> bytes:
        oldest_s = time.monotonic() - FRESH_S
        if not (answer := self._recent(question, oldest_s)):
            await self._take_seat()
            try:
                if await has_left():
                    raise BusyError("The request was abandoned.")
                if not (answer := self._recent(question, oldest_s)):
                    return await self._begin(question, work)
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

    def _recent(self, question: Hashable, oldest_s: float) -> asyncio.Task[bytes] | None:
        begun_s, answer = self._answers.get(question, (oldest_s, None))
        return answer if begun_s >= oldest_s else None

    def _begin(self, question: Hashable, work: Callable[[], bytes]) -> asyncio.Task[bytes]:
        now_s = time.monotonic()
        self._answers = {key: kept for key, kept in self._answers.items() if kept[0] > now_s - KEPT_S}
        answer = asyncio.create_task(to_thread.run_sync(work, limiter=self._threads))
        self._answers[question] = now_s, answer
        return answer
