"""Carries steps to Redis and back, and gives up quickly when it is away or slow.

It uses redis-py's connections without its client, whose pool, retries and hooks take longer than Redis does.
"""

import asyncio
import os
import time
from contextlib import suppress
from typing import Any

import redis
import redis.asyncio
from redis.exceptions import NoScriptError, RedisError

from moescope_cache.address import connector
from moescope_cache.scripts import Command, Result, Steps

SLOW_FAILURES = 2  # in a row, before calls stop waiting
PAUSE_S = 0.5
MAX_ASYNC_CONNECTIONS = 32
QUEUE_TIMEOUTS = 5  # how long a call may wait for one of those
LATE_S = 0.003  # more than an idle event loop's timers are


class UnavailableError(Exception):
    """Redis did not do it. The message is fit for a user."""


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
        if isinstance(error, NoScriptError):
            return error
        if is_timeout:
            self._problem = f"Redis did not answer in {self._timeout_s * 1000:g} ms."
        elif isinstance(error, redis.ResponseError | redis.AuthenticationError):
            self._problem = f"Redis refused: {str(error).partition(', with args')[0]}"  # secrets may follow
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
        try:
            command = next(steps)
            while True:
                try:
                    reply = self.call(*command)
                except (UnavailableError, NoScriptError) as error:
                    command = steps.throw(error)
                else:
                    command = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def call(self, *command: str | bytes | int | float) -> Any:
        started = self._breaker.admit()
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            try:
                reply = self._exchange(self._idle.pop(), command)
            except (IndexError, redis.ConnectionError):  # none is idle, or Redis has closed it since
                reply = self._exchange(self._new_connection(), command)
        except (RedisError, OSError, UnicodeError) as error:  # the last for a name that is no host name
            raise self._breaker.failed(error, started) from None
        self._breaker.succeeded()
        return reply

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()  # type: ignore[no-untyped-call]

    def _exchange(self, connection: Any, command: Command) -> Any:
        connection.send_command(*command)
        try:
            reply = connection.read_response()
        except redis.ReadOnlyError:  # after a failover, the address leads to another server
            connection.disconnect()
            raise
        except redis.ResponseError:
            self._idle.append(connection)
            raise
        self._idle.append(connection)
        return reply


class AsyncLink:
    """As `Link`, for one event loop at a time."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._new_connection = connector(url, redis.asyncio.ConnectionPool, socket_timeout=None)
        self._timeout_s = timeout_s
        self._breaker = Breaker(timeout_s)
        self._idle: list[redis.asyncio.Connection] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, steps: Steps[Result]) -> Result:
        try:
            command = next(steps)
            while True:
                try:
                    reply = await self._call(command)
                except (UnavailableError, NoScriptError) as error:
                    command = steps.throw(error)
                else:
                    command = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            with suppress(RuntimeError):  # its loop has closed
                await connection.disconnect(nowait=True)

    async def _call(self, command: Command) -> Any:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._idle, self._turns = loop, [], asyncio.Semaphore(MAX_ASYNC_CONNECTIONS)
        asked = time.monotonic()
        async with self._turns:  # or a burst would spend its time on opening a connection for each call
            started = self._breaker.admit()
            if started - asked > QUEUE_TIMEOUTS * self._timeout_s:
                raise UnavailableError("Too many calls are waiting for Redis.")
            try:
                async with asyncio.timeout(None) as limit:
                    timer = loop.call_later(self._timeout_s, self._expire, limit, started)
                    try:
                        reply = await self._exchange(self._idle.pop(), command)
                    except (IndexError, redis.ConnectionError):
                        reply = await self._exchange(self._new_connection(), command)
                    finally:
                        timer.cancel()
            except (RedisError, OSError, UnicodeError) as error:
                raise self._breaker.failed(error, started) from None
        self._breaker.succeeded()
        return reply

    def _expire(self, limit: asyncio.Timeout, started: float) -> None:
        """If this is late, the loop was held up, and the reply may only be waiting to be read."""
        is_late = time.monotonic() - started > self._timeout_s + LATE_S
        limit.reschedule(asyncio.get_running_loop().time() + self._timeout_s * is_late)

    async def _exchange(self, connection: Any, command: Command) -> Any:
        await connection.send_command(*command)
        try:
            reply = await connection.read_response()
        except redis.ReadOnlyError:
            await connection.disconnect(nowait=True)
            raise
        except redis.ResponseError:
            self._idle.append(connection)
            raise
        self._idle.append(connection)
        return reply
