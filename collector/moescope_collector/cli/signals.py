"""The ways a command is told to stop."""

import signal
from collections.abc import Callable
from types import FrameType


def _interrupt_once(*_: object) -> None:
    on_stop(lambda *_: None)  # a wrapper often passes on a signal that we got too
    raise KeyboardInterrupt


def on_stop(handler: Callable[[int, FrameType | None], object] = _interrupt_once) -> None:
    """Ctrl-C, `kill` and a closed terminal. By default, the first of them raises KeyboardInterrupt."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's background jobs start with SIGINT ignored
        signal.signal(stop, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, handler)
