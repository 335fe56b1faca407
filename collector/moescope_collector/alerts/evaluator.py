"""Keeps the alerts in step with what the rules find."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.explaining.causes import Causes
from moescope_collector.alerts.explaining.wording import explained
from moescope_collector.alerts.judging.lifecycle import Change, Sighting, advance
from moescope_collector.alerts.live import evaluation, metrics
from moescope_collector.alerts.live.model import LOOK_BACK_S, LiveModel
from moescope_collector.alerts.live.sql_rules import FAILED, FAILING_S, RunningRule
from moescope_collector.alerts.settings import SEVERITIES, AlertSettings
from moescope_collector.alerts.stored import records
from moescope_collector.analysis.rules.fleet.senders import SPAN_S
from moescope_collector.store.clickhouse import Store

RESOLVED_KEPT_S = 900  # so that the notifier hears of it, across a restart too
GATHER_S = 5  # between evaluations of several models, so that more of them are due together

Owner = tuple[str, str]  # "model" or "rule", and its name


class Evaluator:
    """One collector's term as the evaluator. It starts from what is stored, and stores each change."""

    def __init__(
        self,
        store: Store,
        settings: AlertSettings,
        url: str,
        pool: Executor,
        wake: Callable[[], None],
        now_s: float,
    ) -> None:
        """`pool` runs users' SQL, and `wake` is called when a query is done."""
        self._store, self._settings, self._url = store, settings, url
        self._pool, self._wake = pool, wake
        self._guard = metrics.Guard()
        self._open: dict[Owner, dict[str, Alert]] = {}
        self._resolved: list[Alert] = []
        self._keep(records.read_alerts(store.database, now_s - RESOLVED_KEPT_S))
        self._rules = [RunningRule(rule) for rule in settings.sql_rules]
        self._models: dict[str, LiveModel] = {}
        self._latest_s: dict[str, float] | None = None  # the end of each model's last window
        self._unstarted = {name for kind, name in self._open if kind == "model"}
        self._search_s = self._gathered_s = now_s

    @property
    def due_s(self) -> float:
        waiting = (rule.due_s for rule in self._rules if rule.query is None)
        return min([self._search_s, *waiting, *map(self._due_s, self._models.values())])

    def _due_s(self, model: LiveModel) -> float:
        return model.due_s if model.is_behind else max(model.due_s, self._gathered_s)

    def alerts(self, now_s: float) -> list[Alert]:
        """The pending, the firing and the recently resolved."""
        self._resolved = [each for each in self._resolved if (each.ends_s or 0) > now_s - RESOLVED_KEPT_S]
        return [*self._resolved, *(alert for own in self._open.values() for alert in own.values())]

    def work(self, clock: Callable[[], float]) -> Iterator[None]:
        """Does what is due, and pauses before each piece, so that the caller can stop or notify."""
        if clock() >= self._search_s:
            self._search(clock())
            for name in sorted(self._unstarted):
                yield
                with self._guard("warm-up", name):
                    self._start(name, clock())
        due = [each for each in self._models.values() if self._due_s(each) <= clock()]
        if len(self._models) > 1 and any(not each.is_behind for each in due):
            self._gathered_s = clock() + GATHER_S
        for models in evaluation.in_groups(due, clock()):
            yield
            with self._guard("evaluation", models[0].name * (len(models) == 1)):
                self._evaluate(models, clock())
        for running in self._rules:
            yield
            with self._guard(running.rule.name):
                self._run(running, clock())
        self._publish_metrics(clock())

    def _search(self, now_s: float) -> None:
        """Finds the models with new windows, and the alerts of rules that have left the config file."""
        self._search_s = now_s + SPAN_S
        rows = self._store.database.rows("alerts/models", now=int(now_s))
        earlier, self._latest_s = self._latest_s, {row["model"]: row["latest_s"] for row in rows}
        for name, latest_s in self._latest_s.items():
            if name in self._models:
                self._models[name].note_window(latest_s)
            elif latest_s > (now_s - LOOK_BACK_S if earlier is None else earlier.get(name, 0)):
                self._unstarted.add(name)
        for kind, name in list(self._open):
            if kind == "rule" and self._settings.severity(name) is None:
                self._store_changes(advance(self._open[kind, name].values(), [], self._settings, now_s))

    def _start(self, name: str, now_s: float) -> None:
        latest_s = (self._latest_s or {}).get(name, now_s)
        self._models[name] = LiveModel(self._store, name, self._settings, self._guard, latest_s, now_s)
        self._unstarted.remove(name)

    @metrics.EVALUATION_SECONDS.time()
    def _evaluate(self, models: Sequence[LiveModel], now_s: float) -> None:
        for model in evaluation.evaluate(self._store, models, self._guard, now_s):
            with self._guard("alerts", model.name):
                self._advance(model, now_s)

    def _advance(self, model: LiveModel, now_s: float) -> None:
        monitor, open_alerts = model.monitor, list(self._open.get(("model", model.name), {}).values())
        why_ended = partial(monitor.why_ended, now_s=now_s)
        changes = advance(open_alerts, monitor.take_sightings(now_s), self._settings, now_s, why_ended)
        self._store_changes(changes, Causes(self._store.database, monitor, changes))
        model.save(now_s, has_changed=any(change.alert.fired_s for change in changes))
        if model.is_over and ("model", model.name) not in self._open:
            del self._models[model.name]

    def _run(self, running: RunningRule, now_s: float) -> None:
        if running.query and running.query.done():
            findings = running.take_findings()
            open_alerts = list(self._open.get(("rule", running.rule.name), {}).values())
            wait_s = running.rule.pending_for
            if any(finding.rule == FAILED for finding in findings):  # its alerts stay as they are
                metrics.FAILURES.labels(running.rule.name).inc()
                open_alerts, wait_s = [a for a in open_alerts if a.labels["alertname"] == FAILED], FAILING_S
            sightings = [Sighting(finding, wait_s=wait_s) for finding in findings]
            self._store_changes(advance(open_alerts, sightings, self._settings, now_s))
        if running.query is None and now_s >= running.due_s:
            running.start(self._pool, self._store, now_s).add_done_callback(lambda _: self._wake())

    def _store_changes(self, changes: Sequence[Change], causes: Causes | None = None) -> None:
        alerts = []
        for alert, finding in changes:
            facts = {}
            if finding and causes:
                with self._guard("explanation", alert.labels["model"]):  # it goes out even without
                    facts = causes.find(alert, finding)
            alerts.append(explained(alert, finding, facts, self._url, self._settings) if finding else alert)
        if alerts:
            records.write_alerts(self._store.database, alerts)
            self._keep(alerts)

    def _keep(self, alerts: Sequence[Alert]) -> None:
        for alert in sorted(alerts, key=lambda each: each.state != "resolved"):
            own = self._open.setdefault(owner := _owner(alert), {})
            if alert.state != "resolved":
                own[alert.fingerprint] = alert
                continue
            own.pop(alert.fingerprint, None)
            if not own:
                del self._open[owner]
            if alert.fired_s is not None:
                self._resolved.append(alert)

    def _publish_metrics(self, now_s: float) -> None:
        open_alerts = (alert for own in self._open.values() for alert in own.values())
        counts = Counter(
            (each.labels["alertname"], each.labels["severity"], each.state) for each in open_alerts
        )
        metrics.ALERTS.clear()
        for labels, count in counts.items():
            metrics.ALERTS.labels(*labels).set(count)
        metrics.EVALUATED_AT.set(now_s)


def _owner(alert: Alert) -> Owner:
    rule = alert.labels.get("failed_rule", alert.labels["alertname"])
    return ("model", alert.labels["model"]) if rule in SEVERITIES else ("rule", rule)
