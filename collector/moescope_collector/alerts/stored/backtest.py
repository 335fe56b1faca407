"""A backtest of every built-in rule over a stored range."""

from collections.abc import Iterator
from functools import cache

from moescope_collector.alerts.backtest import Backtest
from moescope_collector.alerts.judging.memory import Memory
from moescope_collector.alerts.judging.monitor import Monitor
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.alerts.stored import evidence
from moescope_collector.analysis.history import History
from moescope_collector.analysis.rules.fleet.senders import SPAN_S
from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import variants

PIECE_S = evidence.STEPS_AT_ONCE * SPAN_S


def choose_model(store: Store, model: str | None, since: int, until: int) -> str:
    """By default, the one that was active last. Raises UserError if the range has nothing to judge."""
    if since < store.retention.oldest_s() - PIECE_S:
        raise UserError(
            f"The rules need raw data, which is kept for {store.retention.raw_days} days. See --last."
        )
    store.rollups.catch_up()
    names = list(dict.fromkeys(each.name for each in variants(store, since, until)))
    for name in [model] if model else names:
        if name in names or _has_engines(store, name, since, until):
            return name
    others = f" These do: {', '.join(names[:5])}." if names else " See --last, or give a file."
    lack = f"{model!r} has no" if model else "No model has a"
    raise UserError(f"{lack} window in that range of time.{others}")


def _has_engines(store: Store, model: str, since: int, until: int) -> bool:
    return (evidence.next_span_s(store.database, model, since) or until) < until


class StoredBacktest(Backtest):
    """It warms up on the traffic before the range, as the evaluator would have. Window 0 starts the range.

    Imported windows are judged if the range has no others.
    """

    def __init__(self, store: Store, model: str, since: int, until: int, settings: AlertSettings) -> None:
        self._store, self._pin = store, settings.baseline(model)
        self._since, self._until = since // SPAN_S * SPAN_S, until
        self._is_imported = not _has_engines(store, model, since, until)
        self._first_s = evidence.warm_up_start_s(store.database, model, self._since) or self._since
        super().__init__(Monitor(model, Memory(self._first_s), settings, cache(self._pinned)), settings)

    def _pinned(self, phase: str) -> History | None:
        return evidence.read_pinned(self._store, self._pin, phase) if self._pin else None

    def run(self) -> Iterator[float]:
        """Yields the share of the range that is done."""
        database, monitor = self._store.database, self.monitor
        start_s = self._first_s
        while start_s < self._until:
            if not (monitor.memory.roster or self._open):  # nothing can happen before the next window
                next_s = evidence.next_span_s(database, monitor.model, start_s, imported=self._is_imported)
                monitor.memory.cursor_s = start_s = next_s or self._until
            end_s = min(start_s + PIECE_S, self._until)
            self._run_piece(start_s, end_s)
            start_s = end_s
            yield max(0, (end_s - self._since) / max(1, self._until - self._since))

    def _run_piece(self, since: int, until: int) -> None:
        database, monitor, memory = self._store.database, self.monitor, self.monitor.memory
        stretch = evidence.Stretch(monitor.model, min(since, memory.cursor_s), until + SPAN_S)
        reports = evidence.read_reports(database, [stretch], imported=self._is_imported)[monitor.model]
        backlog = evidence.Backlog(monitor, stretch.until, reports)
        found, read_for = evidence.Evidence(reports, [], []), None
        for start_s in range(since, until, SPAN_S):
            now_s = start_s + SPAN_S
            monitor.hear(found.reports_in(start_s, now_s), now_s)
            # All that ended by now has arrived, so a step waits for nobody.
            while memory.cursor_s + monitor.step_s <= now_s:
                if not found.reports_in(memory.cursor_s, memory.cursor_s + SPAN_S):
                    memory.cursor_s += SPAN_S
                    continue
                grid = (monitor.step_s, memory.cursor_s % monitor.step_s)
                if grid != read_for:
                    [found], read_for = evidence.read_evidence(database, [backlog]), grid
                scores = found.judge(database, monitor, memory.cursor_s)
                self.judged += bool(scores) and start_s >= self._since
                monitor.judge_gpus([load for load in found.loads if load.start_s <= now_s])
            if start_s >= self._since:
                self.evaluate((start_s - self._since) // SPAN_S, now_s)
            else:
                monitor.take_sightings(now_s)
