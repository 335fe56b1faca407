"""Joins the parts: alerts come in, and a thread for each receiver works through its deliveries."""

import math
import threading
import time
from dataclasses import replace
from pathlib import Path

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify import metrics
from moescope_collector.notify.queueing.delivery import Delivery, Episode, episode
from moescope_collector.notify.queueing.grouping import drop, plan
from moescope_collector.notify.queueing.outbox import Outbox
from moescope_collector.notify.receivers import receivers_in, route_of
from moescope_collector.notify.sending.courier import Courier
from moescope_collector.notify.settings import NotifySettings
from moescope_collector.store.database import Database

LEAD_S = 20  # without an update for this long, another collector may be leading
LOAD_WAIT_S = 30  # then alerts go out by memory alone: a second copy does less harm than none
CLOSE_S = 5  # for the requests under way, and again for the last write


class Notifier:
    """Safe to share between threads. It delivers only while `update` keeps being called."""

    def __init__(
        self, database: Database | None, settings: NotifySettings, external_url: str, data: Path
    ) -> None:
        """With no database it works from memory. Then it groups nothing, so as to end no other's incident."""
        self._couriers = {}
        for receiver in receivers_in(settings, data):
            route = route_of(receiver, settings)
            route = route if database else replace(route, group_by=["*"])
            self._couriers[receiver.name] = Courier(receiver, route, external_url)
        self._changed = threading.Condition()
        self._outbox = Outbox(database, self._changed, on_load=self._plan_all)
        self._alerts: dict[Episode, Alert] = {}
        self._updated_s = self._leads_since_s = -math.inf  # by the monotonic clock
        self._offset_s = 0.0  # from that clock to the caller's
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._deliver, args=(courier,), name="moescope-notify", daemon=True)
            for courier in self._couriers.values()
        ]
        for thread in self._threads:
            thread.start()

    def update(self, alerts: list[Alert], now_s: float) -> None:
        """All pending, firing and recently resolved alerts. It waits for no receiver and no database."""
        with self._changed:
            # A monotonic clock stands still while a machine is suspended, so the caller's is asked too.
            if not self._leads() or now_s - (self._updated_s + self._offset_s) >= LEAD_S:
                self._leads_since_s = time.monotonic()
                self._outbox.reload()
            self._updated_s = time.monotonic()
            self._offset_s = now_s - self._updated_s
            self._alerts = self._ends_still_owed() | {episode(alert): alert for alert in alerts}
            self._plan_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        deadline_s = time.monotonic() + CLOSE_S
        for thread in self._threads:
            thread.join(max(0, deadline_s - time.monotonic()))
        self._outbox.close(CLOSE_S)

    def _now_s(self) -> float:
        return time.monotonic() + self._offset_s

    def _leads(self) -> bool:
        return time.monotonic() - self._updated_s < LEAD_S

    def _may_act(self) -> bool:
        knows_enough = self._outbox.is_loaded or self._updated_s - self._leads_since_s >= LOAD_WAIT_S
        return self._leads() and knows_enough and not self._is_closed

    def _ends_still_owed(self) -> dict[Episode, Alert]:
        """The evaluator soon forgets a resolved alert, but a receiver that is down has yet to hear of it."""
        owed = {key for name in self._couriers for each in self._outbox.of(name) for key in each.open}
        return {key: each for key, each in self._alerts.items() if each.state == "resolved" and key in owed}

    def _plan_all(self) -> None:
        if not self._may_act():
            return
        for name in self._outbox.receivers():
            if name not in self._couriers:
                for each in self._outbox.pending(name):
                    self._outbox.record(drop(each, "Its receiver is no longer configured", self._now_s()))
        for courier in self._couriers.values():
            self._plan(courier)
        self._changed.notify_all()

    def _plan(self, courier: Courier) -> None:
        now_s = self._now_s()
        for change in plan(courier.route, self._outbox.of(courier.name), self._alerts, now_s):
            self._outbox.record(change)
        self._outbox.trim(courier.name, now_s)
        metrics.PENDING.labels(courier.name).set(len(self._outbox.pending(courier.name)))

    def _deliver(self, courier: Courier) -> None:
        with self._changed:  # held from an answer to the next attempt, so that one write records both
            while delivery := self._begin_next(courier):
                self._changed.release()
                try:
                    answer = courier.attempt(delivery)
                finally:
                    self._changed.acquire()
                settled = courier.settle(delivery, answer, self._now_s())
                if self._outbox.is_current(delivery):  # unless it was dropped in the meantime
                    self._outbox.record(settled)
                if self._may_act():
                    self._plan(courier)

    def _begin_next(self, courier: Courier) -> Delivery | None:
        """Waits for a delivery to fall due, and writes down the attempt first. None once closed."""
        while not self._is_closed:
            pending = self._outbox.pending(courier.name) if self._may_act() else []
            metrics.PENDING.labels(courier.name).set(len(pending))
            if not (first := min(pending, key=lambda each: each.due_s, default=None)):
                self._changed.wait()
            elif (wait_s := courier.due_s(first) - self._now_s()) > 0:
                self._changed.wait(min(wait_s, LEAD_S))
            else:
                counts = {"attempts": first.attempts + 1, "unanswered": first.unanswered + 1}
                begun = first.changed(self._now_s(), **counts)
                self._outbox.record(begun)
                self._outbox.wait_until_saved(begun)
                return begun
        return None
