"""Keeps forks and our gRPC calls apart.

While any call is under way, gRPC skips its own fork handlers, and the child may then crash.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc

FINISH_WAIT_S = 0.2  # then the call is cancelled, and its window is sent again later
CANCEL_WAIT_S = 1.0


class _Calls:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._gate = threading.Lock()  # held through a fork
        self._ended = threading.Condition()
        self._cancellers: list[Callable[[], None]] = []

    @contextmanager
    def running(self, cancel: Callable[[], None]) -> Iterator[None]:
        with self._gate, self._ended:
            _keep_grpc_running(os.getpid())
            self._cancellers.append(cancel)
        try:
            yield
        finally:
            with self._ended:
                self._cancellers.remove(cancel)
                self._ended.notify_all()

    def pause(self) -> None:
        self._gate.acquire()
        with self._ended:
            self._ended.wait_for(lambda: not self._cancellers, FINISH_WAIT_S)
            for cancel in self._cancellers:
                cancel()
            self._ended.wait_for(lambda: not self._cancellers, CANCEL_WAIT_S)

    def resume(self) -> None:
        self._gate.release()


@functools.cache
def _keep_grpc_running(_pid: int) -> grpc.Channel:
    """A channel that never connects. When its last one closes, gRPC shuts down, and a fork then hangs."""
    return grpc.insecure_channel("127.0.0.1:0")


calls = _Calls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=calls.pause, after_in_parent=calls.resume, after_in_child=calls.reset)
