"""Follows one model in the store as its windows arrive.

An evaluation is `begin`, `look`, `judge` and `schedule`. `evaluation` makes the reads that lie between them.
"""

from functools import partial

from moescope_collector.alerts.judging import memory
from moescope_collector.alerts.judging.monitor import Monitor, Score
from moescope_collector.alerts.live.metrics import Guard
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.alerts.stored import evidence, records
from moescope_collector.alerts.stored.evidence import Backlog, Evidence, Stretch
from moescope_collector.analysis.history import History
from moescope_collector.analysis.rules.fleet.senders import SPAN_S, Report, complete_at_s
from moescope_collector.store.clickhouse import Store

LOOK_BACK_S = 600  # for senders, at the start and before one is called missing
SAVE_EVERY_S = 300  # a restart judges the steps since then again
RETRY_S = 2  # when a window that was due is not there
UP_TO_DATE_STEPS = 4


class LiveModel:
    def __init__(
        self, store: Store, name: str, settings: AlertSettings, guard: Guard, latest_s: float, now_s: float
    ) -> None:
        """Takes up the stored memory, or else warms up from stored traffic, which ends at `latest_s`."""
        self.name, self.latest_s = name, latest_s
        self.due_s = now_s
        self._store, self._database = store, store.database
        self._guard = partial(guard, model=name)
        self._pin = settings.baseline(name)
        self._pins: dict[str, tuple[History | None, float]] = {}  # by phase, with when it was read
        self._broken: set[str] | None = None  # the replicas, at the last look
        self._has_news = True
        self._was_evaluated = False  # to the end, at the last try
        self._saved_s, self._is_saved = now_s, True
        self.monitor = Monitor(name, self._recall(now_s), settings, self._pinned, self._guard)

    def _recall(self, now_s: float) -> memory.Memory:
        self._store.rollups.catch_up()
        pin = self._pin.model_dump_json() if self._pin else ""
        since = evidence.warm_up_start_s(self._database, self.name, evidence.END_OF_TIME)
        remembered = memory.Memory(since or int(self._look_back_s(now_s) // SPAN_S * SPAN_S), pin)
        if stored := records.read_memory(self._database, self.name):
            with self._guard("stored memory"):  # one that another release wrote may not load
                if (recalled := memory.from_bytes(stored)).pin == pin:
                    recalled.cursor_s = max(recalled.cursor_s, since)
                    return recalled
        return remembered

    def _pinned(self, phase: str) -> History | None:
        """A range that is still to come, or that could not be read, is tried again later."""
        now_s = self.monitor.memory.looked_s
        history, read_s = self._pins.get(phase, (None, 0))
        if self._pin and history is None and now_s > max(read_s + SAVE_EVERY_S, self._pin.until.timestamp()):
            with self._guard("pinned baseline"):
                history = evidence.read_pinned(self._store, self._pin, phase)
            self._pins[phase] = history, now_s
        return history

    def note_window(self, end_s: float) -> None:
        if end_s > self.latest_s:
            self.latest_s, self._has_news = end_s, True

    def _look_back_s(self, now_s: float) -> float:
        return max(0, min(now_s, self.latest_s) - LOOK_BACK_S)

    @property
    def _has_unjudged_windows(self) -> bool:
        remembered = self.monitor.memory
        return any(each.last.end_s >= remembered.cursor_s for each in remembered.roster.values())

    @property
    def is_behind(self) -> bool:
        """Its findings are then those of the past."""
        return self._has_unjudged_windows and self.monitor.complete_steps > 0

    def is_up_to_date(self, now_s: float) -> bool:
        """Then it has little to read, of the same time as other models, and its last reads worked."""
        lag_steps = abs(now_s - self.monitor.memory.cursor_s) / self.monitor.step_s
        return self._was_evaluated and lag_steps < UP_TO_DATE_STEPS

    def begin(self, now_s: float) -> Stretch | None:
        """The reports that may be new. None if there can be none."""
        remembered = self.monitor.memory
        self.due_s, self._was_evaluated = now_s + SPAN_S, False
        is_expected = any(key[0] not in self.monitor.departed for key in remembered.roster)
        if not (self._has_news or is_expected or self._has_unjudged_windows):
            self.monitor.hear([], now_s)
            return None
        ends = (each.last.end_s for each in remembered.roster.values() if not each.is_late(now_s))
        since = 0 if self._broken is None else min([remembered.cursor_s, *ends])
        return Stretch(self.name, int(max(since, self._look_back_s(now_s))))

    def look(self, since: int, reports: list[Report], now_s: float) -> Backlog | None:
        """Takes in those reports. Gives the steps that are complete, or the first ones if they are many."""
        monitor, far_s = self.monitor, int(self._look_back_s(now_s))
        monitor.hear(reports, now_s, was_deaf=self._broken is None or self._store.writer.problem is not None)
        broken = {str(each.finding.subject["replica"]) for each in monitor.broken_replicas(now_s)}
        # A rank's clock may be behind, or its goodbye late.
        if since > far_s and broken - (self._broken or set()):
            monitor.hear(self._read_reports(far_s), now_s)
        self._broken, self._has_news = broken, False
        self.latest_s = max([self.latest_s, *(each.end_s for each in reports[-1:])])
        if not self.is_behind:
            return None
        remembered = monitor.memory
        if monitor.complete_steps > evidence.STEPS_AT_ONCE:  # skips a gap
            next_s = evidence.next_span_s(self._database, self.name, remembered.cursor_s)
            remembered.cursor_s = min(next_s or evidence.END_OF_TIME, self._next_end_s() - monitor.step_s)
        if not (steps := min(monitor.complete_steps, evidence.STEPS_AT_ONCE)):
            return None
        until = remembered.cursor_s + steps * monitor.step_s
        if remembered.cursor_s < since:
            reports = self._read_reports(remembered.cursor_s, until)
        return Backlog(monitor, until, reports)

    def judge(self, until: int, found: Evidence) -> list[Score]:
        monitor, remembered = self.monitor, self.monitor.memory
        starts = range(remembered.cursor_s, until, monitor.step_s)
        scores = [score for start_s in starts for score in found.judge(self._database, monitor, start_s)]
        monitor.judge_gpus(found.loads)
        # Steps that are empty will stay so, if later windows have come.
        newest_s = max(each.last.end_s for each in remembered.roster.values())
        remembered.cursor_s = max(remembered.cursor_s, min(until, int(newest_s // SPAN_S + 1) * SPAN_S))
        self._is_saved = False
        return scores

    def schedule(self, now_s: float) -> None:
        """Brings `due_s` forward to when the next step should be complete."""
        self._was_evaluated = True
        if self.is_behind:
            self.due_s = now_s
        elif self.monitor.awaited or self._has_unjudged_windows:
            complete_s = complete_at_s(self.monitor.awaited, self._next_end_s())
            self.due_s = min(self.due_s, complete_s if complete_s > now_s else now_s + RETRY_S)

    def _next_end_s(self) -> int:
        monitor = self.monitor
        return monitor.memory.cursor_s + (monitor.complete_steps + 1) * monitor.step_s

    def _read_reports(self, since: int, until: int = evidence.END_OF_TIME) -> list[Report]:
        return evidence.read_reports(self._database, [Stretch(self.name, since, until)])[self.name]

    def save(self, now_s: float, *, has_changed: bool) -> None:
        """After an alert has changed, it is due at the next evaluation, so that the page goes out first."""
        if has_changed and self._saved_s:
            self._saved_s, self._is_saved = 0, False
        elif not self._is_saved and now_s - self._saved_s >= SAVE_EVERY_S:
            self._saved_s = now_s
            records.write_memory(self._database, self.name, self.monitor.memory)
            self._is_saved = True

    @property
    def is_over(self) -> bool:
        """Nothing is expected of it, and all that it knows is stored."""
        return self._is_saved and not self._has_news and not self.monitor.memory.roster
