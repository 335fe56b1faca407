"""Notes each lookup and decision, and sends the notes on from a thread of its own."""

import json
import logging
import os
import secrets
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from moescope_cache.commands import Redis, UnavailableError

logger = logging.getLogger("moescope")

EVENTS_KEY = "routing_events"
EVENT_FIELDS = ("time_s", "outcome", "scope", "model", "confidence", "similarity", "duration_ms")
INTERVAL_S = 1
BATCH_EVENTS = 500  # encoding them holds the GIL for about a millisecond
MAX_WAITING_EVENTS = 200_000
MAX_UNSENT_BATCHES = 2000
MAX_STREAM_BATCHES = 20_000
STREAM_TTL_S = 86_400


async def add_to_stream(redis: Redis, batches: list[bytes]) -> None:
    """Hands them to the collector. With none to take them, the stream stays bounded, and expires."""
    while batches:
        add = ("XADD", EVENTS_KEY, "MAXLEN", "~", MAX_STREAM_BATCHES, "*", "batch", batches[0])
        await redis(add, ("EXPIRE", EVENTS_KEY, STREAM_TTL_S))
        del batches[0]


class Journal:
    """A batch has a random id, and is sent unchanged until it is taken. So however often, it counts once.

    `send` raises UnavailableError if it may not have delivered them all, and may remove those that it has.
    """

    def __init__(self, gateway: str, send: Callable[[list[bytes]], None]) -> None:
        self._gateway = gateway
        self._send = send
        self._reset()

    def record(
        self,
        outcome: str,
        scope: str,
        model: str | None,
        confidence: float | None,
        similarity: float | None,
        duration_ms: float | None,
    ) -> None:
        if self._pid != os.getpid():  # what was noted before a fork is the parent's to send
            self._reset()
        self._events.append((time.time(), outcome, scope, model, confidence, similarity, duration_ms))
        if self._running.acquire(blocking=False):
            self._flushed.clear()
            try:
                # Not a daemon, so that a process which ends without closing still sends the rest.
                threading.Thread(target=self._run, name="moescope-journal", daemon=False).start()
            except RuntimeError:  # no more threads can start
                self._running.release()

    def flush(self) -> None:
        """Sends what is left if it can, and lets the thread end."""
        if self._pid == os.getpid():
            self._flushed.set()
            self._send_all()

    def _reset(self) -> None:
        self._events: deque[tuple[Any, ...]] = deque(maxlen=MAX_WAITING_EVENTS)
        self._unsent: list[bytes] = []
        self._running = threading.Lock()  # held for as long as the thread lives
        self._sending = threading.Lock()
        self._flushed = threading.Event()
        self._has_lost = False
        self._pid = os.getpid()

    def _run(self) -> None:
        """It ends when there is nothing to send, so a client that was dropped leaves no thread behind."""
        while True:
            try:
                is_last = self._flushed.wait(INTERVAL_S) or not threading.main_thread().is_alive()
                if not self._flushed.is_set():
                    self._send_all()
            finally:
                self._running.release()
            if is_last or not (self._events or self._unsent) or not self._running.acquire(blocking=False):
                return

    def _send_all(self) -> None:
        with self._sending:
            for waiting in range(len(self._events), 0, -BATCH_EVENTS):
                events = [self._events.popleft() for _ in range(min(waiting, BATCH_EVENTS))]
                batch = {"id": secrets.randbits(63), "gateway": self._gateway, "events": events}
                self._unsent.append(zlib.compress(json.dumps(batch).encode(), 1))
            if len(self._unsent) > MAX_UNSENT_BATCHES:
                del self._unsent[:-MAX_UNSENT_BATCHES]
                if not self._has_lost:
                    logger.warning(
                        "Routing cache: lookups cannot be reported, so the oldest are not counted."
                    )
                self._has_lost = True
            if self._unsent:
                with suppress(UnavailableError):
                    self._send(self._unsent)
                    self._unsent, self._has_lost = [], False
