"""Carries steps to Redis and back, and gives up quickly when it is away or slow.

It uses redis-py's connections without its client, whose pool, retries and hooks take longer than Redis does.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis.exceptions import RedisError

from moescope_cache.address import connector
from moescope_cache.steps import Command, MayFail, Result, Steps, UnavailableError, refused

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


class Link:
    """Safe to share between threads, and across a fork."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._new_connection = connector(
            url, redis.ConnectionPool, socket_timeout=timeout_s, socket_connect_timeout=timeout_s
        )
        self._breaker = Breaker(timeout_s)
        self._idle: list[redis.Connection] = []
        self._pid = os.getpid()

    def run(self, steps: Steps[Result]) -> Result:
        held: list[redis.Connection] = []  # the one that the steps are on, while no reply is owed on it
        try:
            commands = next(steps)
            while True:
                try:
                    replies = self._call(commands, held)
                except UnavailableError as error:
                    commands = steps.throw(error)
                else:
                    commands = steps.send(replies)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            self._idle += held

    def call(self, *command: str | bytes | int | float) -> Any:
        def steps() -> Steps[Any]:
            return (yield [command])[0]

        return self.run(steps())

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()  # type: ignore[no-untyped-call]

    def _call(self, commands: Sequence[Command], held: list[redis.Connection]) -> list[Any]:
        started, is_first = self._breaker.admit(), not held
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            try:
                replies = self._exchange((held or self._idle).pop(), commands, held)
            except (IndexError, redis.ConnectionError):  # none is idle, or Redis has closed it since
                if not is_first:  # a new connection would not be watching the steps' keys
                    raise
                replies = self._exchange(self._new_connection(), commands, held)
        except (RedisError, OSError, UnicodeError) as error:  # the last for a name that is no host name
            raise self._breaker.failed(error, started) from None
        self._breaker.succeeded()
        return replies

    def _exchange(self, connection: Any, commands: Sequence[Command], held: list[Any]) -> list[Any]:
        connection.send_packed_command(_packed(commands))
        replies, refusal = [], None
        for command in commands:
            try:
                replies.append(connection.read_response())
            except redis.ReadOnlyError:  # after a failover, the address leads to another server
                connection.disconnect()
                raise
            except redis.ResponseError as error:
                replies.append(error)
                refusal = refusal or (None if isinstance(command, MayFail) else error)
        held.append(connection)
        if refusal:
            raise refusal
        return replies


class AsyncLink:
    """As `Link`, for one event loop at a time."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._new_connection = connector(url, redis.asyncio.ConnectionPool, socket_timeout=None)
        self._timeout_s = timeout_s
        self._breaker = Breaker(timeout_s)
        self._idle: list[redis.asyncio.Connection] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, steps: Steps[Result]) -> Result:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._idle, self._turns = loop, [], asyncio.Semaphore(MAX_ASYNC_CONNECTIONS)
        held: list[redis.asyncio.Connection] = []
        try:
            commands, asked = next(steps), time.monotonic()
            async with self._turns:  # or a burst would spend its time on opening a connection for each call
                if time.monotonic() - asked > QUEUE_TIMEOUTS * self._timeout_s:
                    commands = steps.throw(UnavailableError("Too many calls are waiting for Redis."))
                while True:
                    try:
                        replies = await self._call(commands, held)
                    except UnavailableError as error:
                        commands = steps.throw(error)
                    else:
                        commands = steps.send(replies)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            self._idle += held

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            with suppress(RuntimeError):  # its loop has closed
                await connection.disconnect(nowait=True)

    async def _call(self, commands: Sequence[Command], held: list[redis.asyncio.Connection]) -> list[Any]:
        started, is_first = self._breaker.admit(), not held
        try:
            async with asyncio.timeout(None) as limit:
                timer = asyncio.get_running_loop().call_later(self._timeout_s, self._expire, limit, started)
                try:
                    replies = await self._exchange((held or self._idle).pop(), commands, held)
                except (IndexError, redis.ConnectionError):
                    if not is_first:
                        raise
                    replies = await self._exchange(self._new_connection(), commands, held)
                finally:
                    timer.cancel()
        except (RedisError, OSError, UnicodeError) as error:
            raise self._breaker.failed(error, started) from None
        self._breaker.succeeded()
        return replies

    def _expire(self, limit: asyncio.Timeout, started: float) -> None:
        """If this is late, the loop was held up, and the reply may only be waiting to be read."""
        is_late = time.monotonic() - started > self._timeout_s + LATE_S
        limit.reschedule(asyncio.get_running_loop().time() + self._timeout_s * is_late)

    async def _exchange(self, connection: Any, commands: Sequence[Command], held: list[Any]) -> list[Any]:
        await connection.send_packed_command(_packed(commands))
        replies, refusal = [], None
        for command in commands:
            try:
                replies.append(await connection.read_response())
            except redis.ReadOnlyError:
                await connection.disconnect(nowait=True)
                raise
            except redis.ResponseError as error:
                replies.append(error)
                refusal = refusal or (None if isinstance(command, MayFail) else error)
        held.append(connection)
        if refusal:
            raise refusal
        return replies


def _packed(commands: Sequence[Command]) -> list[bytes]:
    """In one piece, so that it is one write. redis-py's packing takes several times as long."""
    return [b"".join(map(hiredis.pack_command, commands))]  # type: ignore[arg-type]
