"""Runs the evaluator beside a collector, for as long as that collector is the one to evaluate."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from moescope_collector.alerts.evaluator import Evaluator
from moescope_collector.alerts.live import metrics
from moescope_collector.alerts.live.lease import RENEW_S, Lease
from moescope_collector.alerts.live.store_down import StoreWatch
from moescope_collector.notify.notifier import Notifier
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store

SQL_THREADS = 2  # of the sandbox's four places
NOTIFY_S = 1  # during a long round, as when many models warm up


@contextmanager
def running_alerts(store: Store, settings: Settings, url: str) -> Iterator[None]:
    service = _Service(store, settings, settings.alerts.external_url or url)
    with closing(service):
        yield


class _Service:
    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self._store, self._settings, self._url = store, settings.alerts, url
        self._notifier = Notifier(store.database, settings.notify, url, settings.data)
        self._lease = Lease(store.database) if settings.clickhouse_url else None  # else there is no other
        self._has_led = False  # when ClickHouse last answered
        self._store_watch = StoreWatch(store, settings, url, lambda: self._has_led)
        self._pool = ThreadPoolExecutor(SQL_THREADS, "moescope-sql-rules")
        self._guard = metrics.Guard()
        self._evaluator: Evaluator | None = None
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="moescope-alerts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        self._store_watch.close()
        self._thread.join()
        if self._settings.sql_rules:
            self._store.cancel_reads()
        self._pool.shutdown(cancel_futures=True)
        self._notifier.close()
        if self._lease:
            with self._guard("lease"):
                self._lease.withdraw()

    def _run(self) -> None:
        while True:
            self._wake.clear()
            if self._closing.is_set():
                return
            wait_s = float(RENEW_S)
            with self._guard("ClickHouse"):
                if evaluator := self._round():
                    wait_s = min(wait_s, evaluator.due_s - time.time())
            self._wake.wait(wait_s)

    def _round(self) -> Evaluator | None:
        if not self._leads():
            return None
        if self._evaluator is None:
            self._evaluator = Evaluator(
                self._store, self._settings, self._url, self._pool, self._wake.set, time.time()
            )
        evaluator = self._evaluator
        notified = time.monotonic()
        for _ in evaluator.work(time.time):
            if not self._leads():
                return None
            if time.monotonic() - notified > NOTIFY_S:
                self._notify(evaluator)
                notified = time.monotonic()
        self._notify(evaluator)
        return evaluator

    def _leads(self) -> bool:
        """A collector that is not sure forgets what it knew, since another may change it."""
        leads = False
        with self._guard("lease"):
            leads = not self._closing.is_set() and (self._lease is None or self._lease.is_held())
            self._has_led = leads
        metrics.IS_EVALUATOR.set(leads)
        if not leads:
            self._evaluator = None
            metrics.ALERTS.clear()
        return leads

    def _notify(self, evaluator: Evaluator) -> None:
        now_s = time.time()
        self._notifier.update(evaluator.alerts(now_s), now_s)
