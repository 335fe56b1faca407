"""The ways a command is told to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

STOP_LIMIT_S = 28  # Kubernetes kills after 30


def _give_up() -> None:
    """As when ClickHouse hangs. What was acknowledged is stored already, so nothing is lost."""
    print(f"moescope: Work was still under way after {STOP_LIMIT_S} s. Stopping anyway.", file=sys.stderr)
    os._exit(1)


def _interrupt_once(*_: object) -> None:
    on_stop(lambda *_: None)  # a wrapper often passes on a signal that we got too
    limit = threading.Timer(STOP_LIMIT_S, _give_up)
    limit.daemon = True
    limit.start()
    raise KeyboardInterrupt


def on_stop(handler: Callable[[int, FrameType | None], object] = _interrupt_once) -> None:
    """Ctrl-C, `kill` and a closed terminal. By default, the first of them raises KeyboardInterrupt."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's background jobs start with SIGINT ignored
        signal.signal(stop, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, handler)
