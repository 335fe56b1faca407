"""The evaluator's rules and lifecycle over the past, on a clock that follows the data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.judging.lifecycle import advance
from moescope_collector.alerts.judging.memory import Memory
from moescope_collector.alerts.judging.monitor import Monitor
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.history import History
from moescope_collector.analysis.rules.fleet.senders import SPAN_S
from moescope_collector.analysis.spans import part
from moescope_collector.errors import UserError

Entry = dict[str, Any]


class Backtest:
    """`entries` has one for each time that a rule began to fire."""

    def __init__(self, monitor: Monitor, settings: AlertSettings) -> None:
        self.monitor = monitor
        self.entries: list[Entry] = []
        self.judged = 0  # windows past the warm-up, with enough traffic
        self._settings = settings
        self._open: dict[str, Alert] = {}
        self._firing: dict[str, Entry] = {}

    def evaluate(self, window: int, now_s: float) -> None:
        sightings = self.monitor.take_sightings(now_s)
        why_ended = partial(self.monitor.why_ended, now_s=now_s)
        for alert, finding in advance(self._open.values(), sightings, self._settings, now_s, why_ended):
            key = alert.fingerprint
            self._open[key] = alert
            if alert.state == "resolved":
                del self._open[key]
                ending = {"resolved_window": window, "resolution": alert.annotations["resolution"]}
                self._firing.pop(key, {}).update(ending)
            elif finding and key not in self._firing:
                self._firing[key] = {
                    "rule": finding.rule,
                    "window": window,
                    **{name: label for name, label in alert.labels.items() if name != "alertname"},
                    **finding.subject,
                    "time_s": now_s,
                    "summary": finding.summary,
                    "value": float(finding.value),
                    "threshold": float(finding.threshold),
                    "moves": [move._asdict() for move in finding.moves],
                    "is_muted": alert.is_muted,
                    "resolved_window": None,
                    "resolution": None,
                }
                self.entries.append(self._firing[key])


class FileBacktest(Backtest):
    """A file has counts alone, so only the routing rules have anything to judge."""

    def __init__(self, history: History, model: str, phase: str, settings: AlertSettings) -> None:
        pinned = None
        if pin := settings.baseline(model):
            is_pinned = (history.starts_s >= pin.since.timestamp()) & (
                history.starts_s < pin.until.timestamp()
            )
            if not is_pinned.any():
                raise UserError(f"The file has no window in the baseline that is pinned for {model}.")
            pinned = part(history, np.flatnonzero(is_pinned))
        super().__init__(Monitor(model, Memory(0), settings, lambda _: pinned), settings)
        if len(history) > 1:  # or windows that are an hour apart would each follow an outage
            self.monitor.step_s = max(SPAN_S, int(np.median(np.diff(history.starts_s))))
        self._history, self._phase = history, phase

    def run(self) -> Iterator[None]:
        """Pauses after each window."""
        for window in range(len(self._history)):
            span = self._history[window]
            now_s = span.start_s + SPAN_S
            if span.counts.any() or (span.drops is not None and span.drops.any()):
                self.judged += bool(self.monitor.judge_routing(self._phase, span, now_s))
            self.evaluate(window, now_s)
            yield
