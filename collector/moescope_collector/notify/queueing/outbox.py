"""The deliveries in memory, and the thread that keeps ClickHouse in step with them."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable

from moescope_collector.monitoring import FAILURES
from moescope_collector.notify import metrics
from moescope_collector.notify.queueing import table
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.queueing.grouping import still_needed
from moescope_collector.store.database import Database, explain

RETRY_S = 2
SAVE_WAIT_S = 2  # then a notification goes out unsaved: a second copy does less harm than a late page
MAX_UNSAVED = 10_000

log = logging.getLogger(__name__)


class Outbox:
    """No caller waits for ClickHouse without a limit. Hold `changed` for every call but `close`."""

    def __init__(
        self, database: Database | None, changed: threading.Condition, on_load: Callable[[], None]
    ) -> None:
        self.is_loaded = True  # until `reload` says that it matters
        self._database = database
        self._changed = changed
        self._on_load = on_load
        self._deliveries: dict[str, dict[str, Delivery]] = defaultdict(dict)  # by receiver and id
        self._unsaved: dict[str, Delivery] = {}
        self._is_failing = self._is_closed = False
        self._thread = threading.Thread(target=self._keep_in_step, name="moescope-outbox", daemon=True)
        self._thread.start()

    def receivers(self) -> list[str]:
        return list(self._deliveries)

    def of(self, receiver: str) -> list[Delivery]:
        return list(self._deliveries[receiver].values())

    def pending(self, receiver: str) -> list[Delivery]:
        return [each for each in self.of(receiver) if each.state == "pending"]

    def is_current(self, delivery: Delivery) -> bool:
        current = self._deliveries[delivery.receiver].get(delivery.id)
        return current is not None and current.version == delivery.version

    def record(self, delivery: Delivery) -> None:
        self._deliveries[delivery.receiver][delivery.id] = delivery
        self._unsaved.pop(delivery.id, None)  # so that the oldest change is the first
        self._unsaved[delivery.id] = delivery
        if len(self._unsaved) > MAX_UNSAVED:
            del self._unsaved[next(iter(self._unsaved))]
        if delivery.state != "pending":
            metrics.ENDED.labels(delivery.receiver, delivery.state).inc()
        metrics.UNSAVED.set(len(self._unsaved))
        self._changed.notify_all()

    def trim(self, receiver: str, now_s: float) -> None:
        self._deliveries[receiver] = {each.id: each for each in still_needed(self.of(receiver), now_s)}

    def reload(self) -> None:
        """For when another collector may have delivered in the meantime."""
        self.is_loaded = False
        self._changed.notify_all()

    def wait_until_saved(self, delivery: Delivery) -> None:
        self._changed.wait_for(lambda: delivery.id not in self._unsaved or self._is_failing, SAVE_WAIT_S)

    def close(self, timeout_s: float) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join(timeout_s)

    def _keep_in_step(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                if self._is_failing:
                    self._changed.wait_for(lambda: self._is_closed, RETRY_S)
                self._changed.wait_for(lambda: self._unsaved or not self.is_loaded or self._is_closed)
                is_last = self._is_closed
            steps = [self._load] * (not self.is_loaded and not is_last) + [self._save]
            problems = [problem for step in steps if (problem := _problem_in(step))]
            if problems:
                FAILURES.labels("outbox").inc()
                if not self._is_failing or is_last:
                    log.warning("Cannot keep the record of notifications in ClickHouse: %s", problems[0])
            with self._changed:
                self._is_failing = bool(problems)
                self._changed.notify_all()

    def _save(self) -> None:
        with self._changed:
            saving = list(self._unsaved.values())
        if saving and self._database:
            table.save(self._database, saving)
        with self._changed:
            for each in saving:
                if self._unsaved.get(each.id) is each:
                    del self._unsaved[each.id]
            metrics.UNSAVED.set(len(self._unsaved))

    def _load(self) -> None:
        stored = table.load(self._database) if self._database else []
        with self._changed:
            if self._database:
                self._deliveries.clear()
            for each in sorted([*stored, *self._unsaved.values()], key=lambda each: each.version):
                self._deliveries[each.receiver][each.id] = each
            self.is_loaded = True
            self._on_load()


def _problem_in(step: Callable[[], None]) -> str | None:
    try:
        step()
    except Exception as error:  # whatever it was, the thread has to go on
        return explain(error)
    return None
