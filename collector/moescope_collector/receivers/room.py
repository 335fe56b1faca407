"""Bounds the requests that a port has in hand. The others wait their turn unread."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus

from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES, RefusedError

SEATS = 128
SEAT_BYTES = MAX_REQUEST_BYTES // SEATS  # the least that a request counts for
UNKNOWN_BYTES = MAX_REQUEST_BYTES // 4  # kept free for a request that does not state its size
SEAT_WAIT_S = 5  # within an exporter's usual timeout, so that it hears the 503
BODY_WAIT_S = 30

Seat = Future[None]  # done once it is the request's turn


class Room:
    """Safe to share between threads.

    Whoever leaves seats all who then fit. With asyncio's locks, one would get in for each round of the event
    loop, and a crowd makes those rounds so long that nearly everyone would time out, again and again.
    """

    def __init__(self) -> None:
        self._free_bytes = MAX_REQUEST_BYTES
        self._waiting: OrderedDict[Seat, int] = OrderedDict()
        self._seated: dict[Seat, int] = {}
        self._lock = threading.Lock()

    @contextmanager
    def seat(self, size: int) -> Iterator[Seat]:
        """Wait up to SEAT_WAIT_S for it. TimeoutError then becomes a refusal."""
        seat: Seat = Future()
        seat.set_running_or_notify_cancel()  # so that giving up cannot race with getting in
        with self._lock:
            self._waiting[seat] = max(size, SEAT_BYTES)
            self._admit()
        try:
            yield seat
        except TimeoutError:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the collector is busy") from None
        finally:
            with self._lock:
                self._waiting.pop(seat, None)
                self._free_bytes += self._seated.pop(seat, 0)
                self._admit()

    def resize(self, seat: Seat, size: int) -> None:
        """For a request that has been read, and is in memory whether or not it fits."""
        with self._lock:
            size, before = max(size, SEAT_BYTES), self._seated[seat]
            self._seated[seat] = size
            self._free_bytes += before - size
            self._admit()

    def _admit(self) -> None:
        while self._waiting and next(iter(self._waiting.values())) <= self._free_bytes:
            seat, size = self._waiting.popitem(last=False)
            self._seated[seat] = size
            self._free_bytes -= size
            seat.set_result(None)
