"""The windows that are cut but not yet stored, and what the log says about them."""

import logging
from collections import deque
from collections.abc import Callable, Sequence

from moescope_hooks.delivery.exporter import WindowExporter
from moescope_hooks.delivery.transport import NotDeliveredError, RejectedError
from moescope_schema.window import Window

logger = logging.getLogger("moescope")

ADVICE = "Start one with `moescope serve`, or check MOESCOPE_URL and MOESCOPE_TOKEN."


class Backlog:
    """Holds each window as its encoded request, so every try sends the same bytes."""

    def __init__(self, exporter: WindowExporter, on_loss: Callable[[int], None]) -> None:
        self.failures = 0  # in a row
        self._exporter = exporter
        self._on_loss = on_loss
        self._requests: deque[tuple[bytes, int]] = deque()  # each with its number of picks
        self._problem = "no reply yet"
        self._has_warned = False
        self._lost_picks = 0
        self._logged_loss = -1
        self._rejection = ""

    def __bool__(self) -> bool:
        return bool(self._requests)

    @property
    def picks(self) -> int:
        return sum(picks for _, picks in self._requests.copy())  # two threads ask

    def add(self, windows: Sequence[Window]) -> None:
        self._requests.extend([(self._exporter.encode(each), int(each.counts.sum())) for each in windows])

    def send(self) -> None:
        """Sends the windows in order, up to the first that fails."""
        while self._requests:
            request, picks = self._requests[0]
            try:
                self._exporter.export(request)
            except NotDeliveredError as problem:
                self._problem = str(problem)
                self.failures += 1
                return
            except RejectedError as reason:
                self._count_rejection(picks, reason)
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
                self._exporter.url,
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
                self._exporter.url,
                self._problem,
                waited_s,
                picks,
                ADVICE,
            )

    def close(self) -> None:
        self._exporter.close()

    def _count_rejection(self, picks: int, reason: RejectedError) -> None:
        self._on_loss(picks)
        self._lost_picks += picks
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
