"""The background thread that delivers a recorder's windows."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from moescope_hooks.delivery.exporter import (
    SENDER_THREAD,
    NotDeliveredError,
    RejectedError,
    WindowExporter,
    logs_url,
)
from moescope_hooks.delivery.outbox import Outbox
from moescope_schema.addresses import redacted
from moescope_schema.window import Window

logger = logging.getLogger("moescope")

CLOSING_RETRY_S = 0.5
ADVICE = "Start one with `moescope serve`, or check MOESCOPE_URL and MOESCOPE_TOKEN."


class Sender:
    def __init__(
        self, endpoint: str | None, window_s: float, outbox: Outbox, on_fault: Callable[[Exception], None]
    ) -> None:
        self._url = logs_url(endpoint)
        self._window_s = window_s
        self._on_fault = on_fault
        self._outbox = outbox
        self._unsent: deque[Window] = deque()
        self._closed = False
        self._exporter: WindowExporter | None = None
        self._thread = threading.Thread(target=self._run, name=SENDER_THREAD, daemon=True)
        self._closing = threading.Event()
        self._out_of_time = threading.Event()
        self._in_outage = False
        self._rejected_picks = 0

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def finish_soon(self) -> None:
        self._closing.set()

    def close(self, timeout_s: float) -> None:
        was_closed, self._closed = self._closed, True
        self._closing.set()
        if was_closed or self._thread.ident is None:
            return
        self._thread.join(timeout_s)
        self._out_of_time.set()
        if self._thread.is_alive():
            logger.error(
                "moescope could not reach the collector at %s (%s) within %g s of closing, "
                "so the last counts are lost. %s",
                redacted(self._url),
                self._exporter.last_problem if self._exporter else "no reply yet",
                timeout_s,
                ADVICE,
            )
        if self._exporter:
            self._exporter.shutdown()

    def _run(self) -> None:
        try:
            self._exporter = exporter = WindowExporter(self._url)
            while not self._closing.wait(self._window_s):
                if self._deliver(exporter):
                    self._unsent += self._outbox.cut(last=False)
                    self._deliver(exporter)
            self._unsent += self._outbox.cut(last=True)
            while not self._deliver(exporter) and not self._out_of_time.wait(CLOSING_RETRY_S):
                pass
        except Exception as error:
            self._on_fault(error)

    def _deliver(self, exporter: WindowExporter) -> bool:
        """Whether everything counted so far has been dealt with."""
        try:
            while self._unsent:
                self._send(exporter, self._unsent[0])
                self._unsent.popleft()
        except NotDeliveredError as problem:
            if not self._in_outage and not self._closing.is_set():  # `close` gives its own verdict
                logger.warning(
                    "moescope cannot reach the collector at %s (%s). Counts are kept until it answers. %s",
                    redacted(self._url),
                    problem,
                    ADVICE,
                )
            self._in_outage = True
            return False
        if self._in_outage:
            logger.info("moescope has reached the collector again; no counts were lost.")
        self._in_outage = False
        return True

    def _send(self, exporter: WindowExporter, window: Window) -> None:
        try:
            exporter.export(window)
        except RejectedError as reason:
            self._count_rejection(int(window.counts.sum()), reason)

    def _count_rejection(self, picks: int, reason: RejectedError) -> None:
        self._outbox.count_loss(picks)
        before, self._rejected_picks = self._rejected_picks, self._rejected_picks + picks
        if self._rejected_picks.bit_length() > before.bit_length():  # each time the loss doubles
            logger.error(
                "moescope has lost %d picks in windows that the collector rejected: %s",
                self._rejected_picks,
                reason,
            )
