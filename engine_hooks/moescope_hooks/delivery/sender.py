"""The background threads that deliver a recorder's windows."""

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
from moescope_schema.sql import ROLLUP_SPANS_S

logger = logging.getLogger("moescope")

RETRY_S = (0.5, 1, 2, 4, 8, 15)  # after the first failure, the second, and so on
GOODBYE_S = 3.0  # the most that closing waits when no pick is at stake
SPAN_EDGE_S = 0.3  # more than a cut is late by


def first_window_s(now_s: float, window_s: float) -> float:
    """Windows that end at the edge of the collector's spans would leave one empty and fill the next twice."""
    past_the_edge_s = (now_s + SPAN_EDGE_S) % ROLLUP_SPANS_S[0]
    is_at_edge = window_s % ROLLUP_SPANS_S[0] == 0 and past_the_edge_s < 2 * SPAN_EDGE_S
    return window_s + (2 * SPAN_EDGE_S if is_at_edge else 0)


class Sender:
    """One thread cuts windows and another sends them, so a silent server cannot hold up the last cut.

    No caller ever cuts: that waits for the device, and changes the thread's CUDA device and capture mode.
    """

    def __init__(
        self, endpoint: str | None, window_s: float, outbox: Outbox, on_fault: Callable[[Exception], None]
    ) -> None:
        """Raises ValueError for a bad address, protocol or token."""
        self._window_s = window_s
        self._outbox = outbox
        self._on_fault = on_fault
        self._cutter = threading.Thread(target=self._cut_windows, name="moescope-cutter", daemon=True)
        self._courier = threading.Thread(target=self._send_windows, name="moescope-sender", daemon=True)
        self._finishing = threading.Event()  # wakes the cutter
        self._news = threading.Event()  # wakes the courier
        self._starting = threading.Lock()
        self._closing = self._out_of_time = self._has_cut_last = False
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
                self._metrics.start()
                self._courier.start()
                self._cutter.start()

    def finish_soon(self) -> None:
        """Delivers what is left and stops, without making the caller wait."""
        self._finishing.set()

    def close(self, timeout_s: float) -> None:
        with self._starting:
            self._may_start = False
            if self._closing or self._cutter.ident is None:
                return
            self._closing = True
        metrics_s = self._metrics.share_of_closing(timeout_s)
        deadline = time.monotonic() + timeout_s - metrics_s
        if self._has_cut_last:  # after a fault, and the courier may be sitting out a long pause
            self._news.set()
        self.finish_soon()
        self._cutter.join(deadline - time.monotonic())
        if not self._has_cut_last:
            logger.error("moescope could not read the last counts within %g s of closing.", timeout_s)
        self._courier.join(min(GOODBYE_S, deadline - time.monotonic()))
        if self._backlog.picks:
            self._courier.join(deadline - time.monotonic())
        self._backlog.give_up(timeout_s)
        self._out_of_time = True
        self._news.set()
        self._metrics.close(metrics_s)

    def _cut_windows(self) -> None:
        due = time.monotonic() + first_window_s(time.time(), self._window_s)
        while not self._finishing.wait(due - time.monotonic()):
            # The beat does not creep, and a stall is not made up for with a burst.
            due += self._window_s * (1 + max(0, time.monotonic() - due) // self._window_s)
            if not self._backlog:  # in an outage the totals keep growing instead
                self._cut(last=False)
                self._news.set()
        self._cut(last=True)
        self._has_cut_last = True
        self._news.set()

    def _cut(self, *, last: bool) -> None:
        try:
            windows = self._outbox.cut(last=last)
            self._backlog.add(windows)
            self._metrics.add(windows)
        except Exception as error:  # what was cut before is still delivered
            self._fail(error)

    def _send_windows(self) -> None:
        try:
            while not self._out_of_time:
                was_last = self._has_cut_last
                self._backlog.send()
                was_last |= self._has_cut_last and self._backlog.failures > 0  # it came during this try
                if was_last and not self._backlog.picks:  # a mere goodbye gets one try
                    return
                if not self._closing:  # which gives its own verdict
                    self._backlog.warn_of_outage()
                self._news.wait(self._retry_s() if self._backlog else None)
                self._news.clear()
        except Exception as error:
            self._fail(error)
        finally:
            self._backlog.close()

    def _retry_s(self) -> float:
        failures = 1 if self._closing else min(self._backlog.failures, len(RETRY_S))
        # Spread out, or a whole fleet would come back to a restarted collector at once.
        return min(RETRY_S[failures - 1], self._window_s) * random.SystemRandom().uniform(0.7, 1)

    def _fail(self, error: Exception) -> None:
        self._on_fault(error)
        self.finish_soon()

    def _count_loss(self, picks: int) -> None:
        self._outbox.count_loss(picks)
        self._metrics.count_loss(picks)
