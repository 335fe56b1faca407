"""Stores the points of many requests at once: most of the cost is the same for few as for many."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from moescope_collector.store.points import Point
from moescope_collector.store.writer import NotStoredError

MAX_QUEUED_POINTS = 2**20
THREADS = 2  # so that one large request holds up no other

Minutes = tuple[int, int]


class PointQueue:
    def __init__(self, store_points: Callable[[list[Point]], None]) -> None:
        self._store_points = store_points
        self._threads = ThreadPoolExecutor(THREADS, "moescope-points")
        self._lock = threading.Lock()
        # Only requests about the same minutes are joined, or all the time between them would be built again.
        self._waiting: dict[Minutes, tuple[list[Point], Future[None]]] = {}
        self._is_closing = False

    def submit(self, points: list[Point]) -> Future[None]:
        """The future ends once they and their windows are on disk."""
        minutes = {point.time_ns // (60 * 10**9) for point in points}
        key = (min(minutes), max(minutes))
        with self._lock:
            if self._is_closing or sum(len(each) for each, _ in self._waiting.values()) > MAX_QUEUED_POINTS:
                raise NotStoredError("the collector is busy")
            if key not in self._waiting:
                stored: Future[None] = Future()
                stored.set_running_or_notify_cancel()  # a sender that gives up cannot cancel the others
                self._waiting[key] = ([], stored)
                self._threads.submit(self._write, key)
            batch, stored = self._waiting[key]
            batch += points
        return stored

    def close(self) -> None:
        """Stores what is queued first."""
        with self._lock:
            self._is_closing = True
        self._threads.shutdown()

    def _write(self, key: Minutes) -> None:
        with self._lock:
            points, stored = self._waiting.pop(key)
        try:
            self._store_points(points)
        except Exception as error:  # whatever it is, the senders must get their answer
            stored.set_exception(error)
        else:
            stored.set_result(None)
