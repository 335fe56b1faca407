"""The background thread that delivers a recorder's windows."""

import logging
import threading
from collections.abc import Callable

from moescope_hooks.delivery.exporter import SENDER_THREAD, NotDeliveredError, RejectedError, WindowExporter
from moescope_hooks.delivery.stream import Stream
from moescope_schema.addresses import redacted

logger = logging.getLogger("moescope")

CLOSING_RETRY_S = 0.5
ADVICE = "Start one with `moescope serve`, or check MOESCOPE_URL and MOESCOPE_TOKEN."


class Sender:
    def __init__(self, url: str, window_s: float, on_fault: Callable[[Exception], None]) -> None:
        self._url = url
        self._window_s = window_s
        self._on_fault = on_fault
        self._streams: list[Stream] = []
        self._exporter: WindowExporter | None = None
        self._thread = threading.Thread(target=self._run, name=SENDER_THREAD, daemon=True)
        self._closing = threading.Event()
        self._out_of_time = threading.Event()
        self._in_outage = False
        self._rejected_picks = 0

    def watch(self, stream: Stream) -> None:
        self._streams.append(stream)
        if len(self._streams) == 1:
            self._thread.start()

    def close(self, timeout_s: float) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        if not self._streams:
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
                self._deliver(exporter, drain=False)
            while not self._deliver(exporter, drain=True) and not self._out_of_time.wait(CLOSING_RETRY_S):
                pass
        except Exception as error:
            self._on_fault(error)

    def _deliver(self, exporter: WindowExporter, *, drain: bool) -> bool:
        """Whether everything counted so far has been dealt with."""
        try:
            for stream in list(self._streams):
                self._send(exporter, stream)
                stream.cut(drain=drain)
                self._send(exporter, stream)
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

    def _send(self, exporter: WindowExporter, stream: Stream) -> None:
        if stream.unsent is None:
            return
        try:
            exporter.export(stream.unsent)
        except RejectedError as reason:
            self._count_rejection(int(stream.unsent.counts.sum()), reason)
        stream.unsent = None

    def _count_rejection(self, picks: int, reason: RejectedError) -> None:
        before, self._rejected_picks = self._rejected_picks, self._rejected_picks + picks
        if self._rejected_picks.bit_length() > before.bit_length():  # each time the loss doubles
            logger.error(
                "moescope has lost %d picks in windows that the collector rejected: %s",
                self._rejected_picks,
                reason,
            )
