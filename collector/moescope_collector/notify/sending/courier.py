"""Takes one receiver's deliveries to it, and decides what follows each answer."""

import logging
import time

from moescope_collector.notify import metrics
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.queueing.grouping import Route
from moescope_collector.notify.receivers import send
from moescope_collector.notify.sending.post import Answer
from moescope_collector.notify.settings import Receiver

FIRST_RETRY_S, LONGEST_RETRY_S = 1, 60
PAUSE_S, LONGEST_PAUSE_S = 0.5, 5  # after failures, so that a dead receiver with many groups costs little
PACE_S = {"slack": 1, "pagerduty": 0.5}  # between requests, by their rate limits
GONE = 410

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, receiver: Receiver, route: Route, external_url: str) -> None:
        self.name = receiver.name
        self.route = route
        self._receiver = receiver
        self._external_url = external_url
        self._rests_until_s = 0.0
        self._gone: Answer | None = None
        self._failures = 0  # in a row
        metrics.FAILED_ATTEMPTS.labels(self.name)  # so that the first failure shows as an increase
        for state in ("delivered", "failed", "dropped"):
            metrics.ENDED.labels(self.name, state)

    def due_s(self, delivery: Delivery) -> float:
        return max(delivery.due_s, self._rests_until_s)

    def attempt(self, delivery: Delivery) -> Answer:
        if self._gone:
            return self._gone
        started_s = time.monotonic()
        try:
            answer = send(self._receiver, delivery, self._external_url)
        except Exception as error:  # the thread has to go on, and the error's text may hold a secret
            answer = Answer("retry", f"Cannot send: {type(error).__name__}")
        metrics.ATTEMPT_SECONDS.labels(self.name).observe(time.monotonic() - started_s)
        if answer.status == GONE and self._receiver.type == "webhook":  # as Standard Webhooks asks
            self._gone = Answer("refused", f"{answer.text}. It is not called again until a restart")
        self._report(self._gone or answer)
        return self._gone or answer

    def settle(self, delivery: Delivery, answer: Answer, now_s: float) -> Delivery:
        """The delivery after that answer to its latest attempt."""
        unanswered = delivery.unanswered - (answer.verdict != "unanswered")
        pace_s = PACE_S.get(self._receiver.type, 0)
        if answer.verdict == "accepted":
            self._rests_until_s = now_s + pace_s
            return delivery.changed(now_s, state="delivered", unanswered=unanswered)
        pause_s = min(PAUSE_S * self._failures, LONGEST_PAUSE_S)
        self._rests_until_s = now_s + max(pace_s, pause_s, answer.retry_after_s)
        if answer.verdict == "refused":
            return delivery.changed(now_s, state="failed", unanswered=unanswered, last_error=answer.text)
        backoff_s = min(FIRST_RETRY_S * 2 ** min(delivery.attempts - 1, 16), LONGEST_RETRY_S)
        due_s = now_s + max(backoff_s, answer.retry_after_s)
        return delivery.changed(now_s, due_s=due_s, unanswered=unanswered, last_error=answer.text)

    def _report(self, answer: Answer) -> None:
        """An outage gets two lines in the log, however long it is."""
        is_failing = answer.verdict != "accepted"
        if is_failing:
            metrics.FAILED_ATTEMPTS.labels(self.name).inc()
        if answer.verdict == "refused":
            log.error("Receiver %s refused a notification: %s", self.name, answer.text)
        elif is_failing and not self._failures:
            log.warning("Cannot notify %s, and will keep trying: %s", self.name, answer.text)
        elif self._failures and not is_failing:
            log.warning("Receiver %s takes notifications again.", self.name)
        self._failures = self._failures + 1 if is_failing else 0
