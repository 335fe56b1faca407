"""The windows that are cut but not yet stored, and what the log says about them."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moescope_hooks.delivery.exporter import WindowExporter
from moescope_hooks.delivery.transport import NotDeliveredError, RejectedError
from moescope_schema.window import Window

logger = logging.getLogger("moescope")

ADVICE = "Start one with `moescope serve`, or check MOESCOPE_URL and MOESCOPE_TOKEN."
MAX_SALVAGED = 8


class _Request(NamedTuple):
    body: bytes
    picks: int = 0
    salvage: bytes = b""  # what to send if it is rejected: its placements, which no later window repeats
    is_salvage: bool = False


class Backlog:
    """Holds each window as its encoded request, so every try sends the same bytes."""

    def __init__(self, exporter: WindowExporter, on_loss: Callable[[int], None]) -> None:
        self.failures = 0  # in a row
        self._exporter = exporter
        self._on_loss = on_loss
        self._requests: deque[_Request] = deque()
        self._salvaged: deque[_Request] = deque(maxlen=MAX_SALVAGED)  # until a window is accepted again
        self._problem = "no reply yet"
        self._has_warned = False
        self._lost_picks = 0
        self._logged_loss = -1
        self._rejection = ""

    def __bool__(self) -> bool:
        return bool(self._requests)

    @property
    def picks(self) -> int:
        return sum(request.picks for request in self._requests.copy())  # two threads ask

    def add(self, windows: Sequence[Window]) -> None:
        self._requests.extend([self._request_for(window) for window in windows])

    def send(self) -> None:
        """Sends the windows in order, up to the first that fails."""
        while self._requests:
            request = self._requests[0]
            try:
                self._exporter.export(request.body)
            except NotDeliveredError as problem:
                self._problem = str(problem)
                self.failures += 1
                return
            except RejectedError as reason:
                self._note_rejection(request, reason)
            else:
                self._requests.extend(self._salvaged)
                self._salvaged.clear()
            self._requests.popleft()
            if self._has_warned:
                logger.info("moescope has reached the collector again.")
            self.failures, self._problem, self._has_warned = 0, "no reply yet", False

    def warn_of_outage(self) -> None:
        """Once per outage. One failure is none: it may be a kept-alive connection that had just closed."""
        if self.failures > 1 and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "moescope cannot reach the collector at %s (%s). Counts are kept until it answers. %s",
                self._exporter.address,
                self._problem,
                ADVICE,
            )

    def give_up(self, waited_s: float) -> None:
        """Says what is lost in the end, if anything."""
        if self._lost_picks > max(self._logged_loss, 0):
            self._log_loss()
        if picks := self.picks:
            self._on_loss(picks)
            logger.error(
                "moescope could not reach the collector at %s (%s) within %g s of closing, "
                "so the last counts are lost: %d picks. %s",
                self._exporter.address,
                self._problem,
                waited_s,
                picks,
                ADVICE,
            )

    def close(self) -> None:
        self._exporter.close()

    def _request_for(self, window: Window) -> _Request:
        salvage = self._exporter.encode(_placements_alone(window)) if window.placements else b""
        return _Request(self._exporter.encode(window), int(window.counts.sum()), salvage)

    def _note_rejection(self, request: _Request, reason: RejectedError) -> None:
        if request.is_salvage:
            logger.error("moescope has lost a change of placement, which the collector rejected: %s", reason)
            return
        if request.salvage:
            self._salvaged.append(_Request(request.salvage, is_salvage=True))
        self._on_loss(request.picks)
        self._lost_picks += request.picks
        self._rejection = str(reason)
        if self._lost_picks > self._logged_loss and self._lost_picks >= 2 * self._logged_loss:
            self._log_loss()

    def _log_loss(self) -> None:
        self._logged_loss = self._lost_picks
        logger.error(
            "moescope has lost %d picks in windows that the collector rejected: %s",
            self._lost_picks,
            self._rejection,
        )


def _placements_alone(window: Window) -> Window:
    """Under the id of `window`, which is free once that is rejected. Sent apart, they put no pick at risk."""
    return Window(
        *(window.source, window.sequence, window.start_ns, window.end_ns, window.top_k),
        buckets=(),
        layer_ids=window.layer_ids[:0],
        counts=window.counts[:0, :0],
        gate_sums=window.gate_sums[:0, :0],
        steps=window.steps[:0],
        timed_steps=window.timed_steps[:0],
        time_ns=window.time_ns[:0],
        shared_experts=window.shared_experts,
        status=window.status,
        placements=window.placements,
    )
