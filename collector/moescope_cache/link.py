"""Carries commands to Redis and back, and gives up quickly when it is away or slow.

It uses redis-py's connections without its client, whose pool, retries and hooks take longer than Redis does.
"""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import hiredis
import redis
import redis.asyncio
from redis.exceptions import RedisError

from moescope_cache.address import connector
from moescope_cache.commands import Command, MayFail, Redis, UnavailableError, refused

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

SLOW_FAILURES = 2  # in a row, before calls stop waiting
PAUSE_S = 0.5
MAX_ASYNC_CONNECTIONS = 32
QUEUE_TIMEOUTS = 5  # how long a call may wait for one of those
LATE_S = 0.003  # more than an idle event loop's timers are


class Breaker:
    """While Redis is slow, one call now and then waits for it, and the others fail at once."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._slow_failures = 0
        self._paused_until = 0.0
        self._problem = ""

    def admit(self) -> float:
        """Returns the time now."""
        now = time.monotonic()
        if self._slow_failures >= SLOW_FAILURES:
            if now < self._paused_until:
                raise UnavailableError(self._problem)
            self._paused_until = now + self._timeout_s + PAUSE_S
        return now

    def succeeded(self) -> None:
        self._slow_failures = 0

    def failed(self, error: Exception, started: float) -> Exception:
        """Returns what to raise. A quick failure costs nothing to repeat, so it causes no pause."""
        now = time.monotonic()
        is_timeout = isinstance(error, TimeoutError | redis.TimeoutError)
        self._slow_failures = self._slow_failures + 1 if is_timeout or now - started > self._timeout_s else 0
        self._paused_until = now + PAUSE_S
        if is_timeout:
            self._problem = f"Redis did not answer in {self._timeout_s * 1000:g} ms."
        elif isinstance(error, redis.ResponseError | redis.AuthenticationError):
            self._problem = str(refused(error))
        else:
            self._problem = f"Redis cannot be reached: {error}"
        return UnavailableError(self._problem)


class Link(ABC):
    """Written for asyncio. On blocking connections the same code never yields, so `finish` can run it."""

    def __init__(self, new_connection: Callable[[], Any], timeout_s: float) -> None:
        self._new_connection = new_connection
        self._breaker = Breaker(timeout_s)
        self._idle: list[Any] = []
        self._pid = os.getpid()

    async def run(self, work: Callable[[Redis, *Arguments], Awaitable[Result]], *given: *Arguments) -> Result:
        """All of the work's round trips are on one connection, as WATCH needs."""
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        held: list[Any] = []  # that connection, while no reply is owed on it
        try:
            return await work(partial(self._round_trip, held), *given)
        finally:
            self._idle += held

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            with suppress(RuntimeError):  # its loop has closed
                await self._disconnect(connection)

    @abstractmethod
    def _awaitable(self, returned: Any) -> Awaitable[Any]:
        """Of what a connection's method returns."""

    @abstractmethod
    async def _disconnect(self, connection: Any) -> None: ...

    async def _round_trip(self, held: list[Any], *commands: Command) -> list[Any]:
        started = self._breaker.admit()
        try:
            replies = await self._attempt(held, commands)
        except (RedisError, OSError, UnicodeError) as error:  # the last for a name that is no host name
            raise self._breaker.failed(error, started) from None
        self._breaker.succeeded()
        return replies

    async def _attempt(self, held: list[Any], commands: tuple[Command, ...]) -> list[Any]:
        if held:  # no second try: a new connection would not be watching the work's keys
            return await self._exchange(held.pop(), held, commands)
        with suppress(IndexError, redis.ConnectionError):  # none is idle, or Redis has closed it since
            return await self._exchange(self._idle.pop(), held, commands)
        return await self._exchange(self._new_connection(), held, commands)

    async def _exchange(self, connection: Any, held: list[Any], commands: tuple[Command, ...]) -> list[Any]:
        # In one piece, so that it is one write. redis-py's packing takes several times as long.
        packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
        await self._awaitable(connection.send_packed_command([packed]))
        replies, refusal = [], None
        for command in commands:
            try:
                replies.append(await self._awaitable(connection.read_response()))
            except redis.ReadOnlyError:  # after a failover, the address leads to another server
                await self._disconnect(connection)
                raise
            except redis.ResponseError as error:
                replies.append(error)
                refusal = refusal or (None if isinstance(command, MayFail) else error)
        held.append(connection)
        if refusal:
            raise refusal
        return replies


class BlockingLink(Link):
    """Safe to share between threads, and across a fork."""

    def __init__(self, url: str, timeout_s: float) -> None:
        timeouts = {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s}
        super().__init__(connector(url, redis.ConnectionPool, **timeouts), timeout_s)

    def call(self, *command: str | bytes | int | float) -> Any:
        return finish(self.run(lambda redis: redis(command)))[0]

    async def _awaitable(self, returned: Any) -> Any:
        return returned

    async def _disconnect(self, connection: Any) -> None:
        connection.disconnect()


class AsyncLink(Link):
    """For one event loop at a time."""

    def __init__(self, url: str, timeout_s: float) -> None:
        super().__init__(connector(url, redis.asyncio.ConnectionPool, socket_timeout=None), timeout_s)
        self._timeout_s = timeout_s
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, work: Callable[[Redis, *Arguments], Awaitable[Result]], *given: *Arguments) -> Result:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._idle, self._turns = loop, [], asyncio.Semaphore(MAX_ASYNC_CONNECTIONS)
        asked = time.monotonic()
        async with self._turns:  # or a burst would spend its time on opening a connection for each call
            if time.monotonic() - asked > QUEUE_TIMEOUTS * self._timeout_s:
                raise UnavailableError("Too many calls are waiting for Redis.")
            return await super().run(work, *given)

    def _awaitable(self, returned: Awaitable[Any]) -> Awaitable[Any]:
        return returned

    async def _disconnect(self, connection: Any) -> None:
        await connection.disconnect(nowait=True)

    async def _attempt(self, held: list[Any], commands: tuple[Command, ...]) -> list[Any]:
        async with asyncio.timeout(None) as limit:
            timer = asyncio.get_running_loop().call_later(
                self._timeout_s, self._expire, limit, time.monotonic()
            )
            try:
                return await super()._attempt(held, commands)
            finally:
                timer.cancel()

    def _expire(self, limit: asyncio.Timeout, started: float) -> None:
        """If this is late, the loop was held up, and the reply may only be waiting to be read."""
        is_late = time.monotonic() - started > self._timeout_s + LATE_S
        limit.reschedule(asyncio.get_running_loop().time() + self._timeout_s * is_late)


def finish(work: Coroutine[Any, Any, Result]) -> Result:
    """Runs work on a BlockingLink to its end, with no event loop."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("work on a blocking link waited for an event loop")
