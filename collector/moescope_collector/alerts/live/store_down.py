"""StoreDown: the one alert that cannot go through ClickHouse, so it is raised and sent from memory."""

import threading
import time
from collections.abc import Callable

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.explaining.wording import explained
from moescope_collector.alerts.judging.lifecycle import Sighting, advance
from moescope_collector.alerts.live.metrics import Guard
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.notify.notifier import Notifier
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store

RULE = "StoreDown"
CHECK_S = 5
DOWN_S = 60  # longer than a restart of the server
LINGER_S = 900  # for the resolve to reach a receiver that is down too
NO_ANSWER = "it does not answer"


class StoreWatch:
    """Only the collector that evaluated last speaks, so a fleet of them pages once."""

    def __init__(self, store: Store, settings: Settings, url: str, has_led: Callable[[], bool]) -> None:
        self._store, self._settings, self._url, self._has_led = store, settings, url, has_led
        self._good_s = time.monotonic()
        self._problem: str | None = None
        self._alert: Alert | None = None  # the latest
        self._notifier: Notifier | None = None
        self._guard, self._closing = Guard(), threading.Event()
        self._prober, self._teller = (
            threading.Thread(target=self._repeat, args=(work,), name="moescope-store-watch", daemon=True)
            for work in (self._probe, self._tell)  # apart, since a probe may hang for minutes
        )
        self._prober.start()
        self._teller.start()

    def close(self) -> None:
        self._closing.set()
        self._teller.join()
        self._prober.join(1)
        if self._notifier:
            self._notifier.close()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._closing.wait(CHECK_S):
            with self._guard(RULE):
                work()

    def _probe(self) -> None:
        self._problem = self._store.problem()
        if self._problem is None:
            self._good_s = time.monotonic()

    def _tell(self) -> None:
        now_s, rules = time.time(), self._settings.alerts
        open_alerts = [self._alert] if self._alert and self._alert.state != "resolved" else []
        sightings = []
        # It is pending at first, or a process that was only suspended would page as it wakes.
        if time.monotonic() - self._good_s > DOWN_S and (open_alerts or self._has_led()):
            summary = f"ClickHouse is down, so no alert can fire: {self._problem or NO_ANSWER}"
            sightings = [Sighting(Finding(RULE, summary, 1, 0), wait_s=2 * CHECK_S)]
        for alert, finding in advance(open_alerts, sightings, rules, now_s):
            self._alert = explained(alert, finding, {}, self._url, rules) if finding else alert
        if self._alert and self._alert.fired_s and not self._notifier:
            self._notifier = Notifier(None, self._settings.notify, self._url, self._settings.data)
        if self._alert and self._notifier:
            self._notifier.update([self._alert], now_s)
            if now_s - (self._alert.ends_s or now_s) > LINGER_S:
                self._notifier.close()
                self._alert = self._notifier = None
