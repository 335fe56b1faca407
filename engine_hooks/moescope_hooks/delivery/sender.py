"""The background thread that delivers a recorder's windows."""

import logging
import random
import threading
import time
from collections.abc import Callable

from moescope_hooks.delivery.backlog import Backlog
from moescope_hooks.delivery.destination import for_windows
from moescope_hooks.delivery.exporter import WindowExporter, new_resource
from moescope_hooks.delivery.metrics import Metrics
from moescope_hooks.delivery.outbox import Outbox

logger = logging.getLogger("moescope")

RETRY_S = (0.5, 1, 2, 4, 8, 15)  # after the first failure, the second, and so on
GOODBYE_S = 3.0  # the most that closing waits when no pick is at stake


class Sender:
    """Cuts a window only when the earlier ones are dealt with.

    In an outage the totals keep growing on the device, and the next window covers the whole gap:
    resolution is lost, tokens are not, and memory stays flat.
    """

    def __init__(
        self, endpoint: str | None, window_s: float, outbox: Outbox, on_fault: Callable[[Exception], None]
    ) -> None:
        """Raises ValueError for a bad address, protocol or token."""
        self._window_s = window_s
        self._outbox = outbox
        self._on_fault = on_fault
        self._thread = threading.Thread(target=self._run, name="moescope-sender", daemon=True)
        self._wake = threading.Event()
        self._starting = threading.Lock()
        self._cutting = threading.Lock()
        self._finishing = self._closing = self._out_of_time = self._has_cut_last = False
        destination = for_windows(endpoint)
        self._may_start = destination is not None
        if destination is None:
            logger.warning("moescope sends nothing, since OTEL_SDK_DISABLED is set and MOESCOPE_URL is not.")
            return
        resource = new_resource()
        self._metrics = Metrics(resource)
        self._backlog = Backlog(WindowExporter(destination, resource), self._count_loss)

    def start(self) -> None:
        with self._starting:
            if self._may_start:
                self._may_start = False
                self._thread.start()
                self._metrics.start()

    def finish_soon(self) -> None:
        """Delivers what is left and stops, without making the caller wait."""
        self._finishing = True
        self._wake.set()

    def close(self, timeout_s: float) -> None:
        with self._starting:
            self._may_start = False
            if self._closing or self._thread.ident is None:
                return
            self._closing = True
        deadline = time.monotonic() + timeout_s
        self.finish_soon()
        self._thread.join(min(timeout_s, GOODBYE_S))
        # The thread may be stuck on a silent server, and only the last cut shows whether to wait for it.
        if not self._cut(last=True, wait_s=max(0, deadline - time.monotonic())):
            logger.error("moescope could not read the last counts within %g s of closing.", timeout_s)
        if self._backlog.picks:
            self._thread.join(deadline - time.monotonic())
        self._backlog.give_up(timeout_s)
        self._out_of_time = True
        self._wake.set()
        self._metrics.close()

    def _run(self) -> None:
        try:
            self._deliver()
        except Exception as error:
            self._on_fault(error)
        finally:
            self._backlog.close()

    def _deliver(self) -> None:
        due = time.monotonic() + self._window_s
        while not self._out_of_time:
            if self._finishing:
                self._cut(last=True)
            elif not self._backlog and time.monotonic() >= due:
                due = time.monotonic() + self._window_s
                self._cut(last=False)
            was_last = self._has_cut_last
            self._backlog.send()
            if was_last and not self._backlog.picks:  # a mere goodbye gets one try
                return
            if not self._closing:  # which gives its own verdict
                self._backlog.warn_of_outage()
            self._wake.wait(self._retry_s() if self._backlog else due - time.monotonic())
            self._wake.clear()

    def _retry_s(self) -> float:
        failures = 1 if self._closing else min(self._backlog.failures, len(RETRY_S))
        # Spread out, or a whole fleet would come back to a restarted collector at once.
        return min(RETRY_S[failures - 1], self._window_s) * random.SystemRandom().uniform(0.7, 1)

    def _cut(self, *, last: bool, wait_s: float = -1) -> bool:
        """False if another thread's cut, which waits for the device, took longer than `wait_s`."""
        if not self._cutting.acquire(timeout=wait_s):
            return self._has_cut_last
        try:
            if not self._has_cut_last:
                windows = self._outbox.cut(last=last)
                self._backlog.add(windows)
                self._metrics.add(windows)
        except Exception as error:  # what was cut before is still delivered
            self._on_fault(error)
            self.finish_soon()
        finally:
            self._has_cut_last |= last
            self._cutting.release()
        return True

    def _count_loss(self, picks: int) -> None:
        self._outbox.count_loss(picks)
        self._metrics.count_loss(picks)
