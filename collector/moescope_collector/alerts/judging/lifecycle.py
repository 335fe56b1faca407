"""From findings to alerts: pending, firing and resolved. The evaluator and `backtest` share it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from moescope_collector.alerts.alert import Alert, fingerprint
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.fleet.telemetry import RULE as TELEMETRY

RECOVERED = "It is back to normal."
NEW_NORMAL = "The change has lasted, so it is the new normal, and the baseline from now on."
SWITCHED_OFF = "The rule was switched off, or given another severity."


class Sighting(NamedTuple):
    """A finding, and where it was made. An empty name does not apply."""

    finding: Finding
    model: str = ""
    phase: str = ""
    wait_s: float = 0  # for how long it must have been pending

    def labels(self, severity: str) -> dict[str, str]:
        labels = {"model": self.model, "phase": self.phase, **self.finding.subject}
        labels |= {"alertname": self.finding.rule, "severity": severity}
        return {key: str(value) for key, value in labels.items() if value != ""}


class Change(NamedTuple):
    alert: Alert
    to_explain: Finding | None = None  # it has begun to fire, or to say something else


def advance(
    open_alerts: Iterable[Alert],
    sightings: Sequence[Sighting],
    settings: AlertSettings,
    now_s: float,
    why_ended: Callable[[Alert], str] = lambda _: RECOVERED,
) -> list[Change]:
    """The alerts that are new or different, given all that is found. Firing never returns to pending."""
    earlier = {alert.fingerprint: alert for alert in open_alerts}
    found: dict[str, tuple[dict[str, str], Sighting]] = {}
    for sighting in sorted(
        sightings, key=lambda each: (not each.finding.is_new_normal, each.finding.is_confirmed)
    ):
        if severity := settings.severity(sighting.finding.rule):
            labels = sighting.labels(severity)
            found[fingerprint(labels)] = labels, sighting
    changes = []
    for key, (labels, (finding, _, _, wait_s)) in found.items():
        before = earlier.pop(key, None)
        if finding.is_new_normal:
            changes += [Change(resolved(before, NEW_NORMAL, now_s))] if before else []
            continue
        alert = before or Alert(labels, "pending", int(now_s))
        is_confirmed = finding.is_confirmed and now_s - alert.starts_s >= wait_s
        change = _with_finding(alert, replace(finding, is_confirmed=is_confirmed), now_s)
        alert = replace(change.alert, is_muted=settings.mutes(labels, now_s))
        if alert != before:
            changes.append(change._replace(alert=alert))
    for alert in earlier.values():
        is_on = settings.severity(alert.labels["alertname"]) == alert.labels["severity"]
        changes.append(Change(resolved(alert, why_ended(alert) if is_on else SWITCHED_OFF, now_s)))
    return changes


def _with_finding(alert: Alert, finding: Finding, now_s: float) -> Change:
    """An alert's words are those of the moment when it fired. A broken engine's follow its symptoms."""
    worded = replace(
        alert,
        annotations={"summary": finding.summary, "description": finding.summary},
        details={"value": finding.value, "threshold": finding.threshold},
    )
    if alert.state == "pending" and finding.is_confirmed:
        return Change(replace(worded, state="firing", fired_s=int(now_s)), finding)
    if finding.rule == TELEMETRY and finding.is_confirmed and finding.summary != alert.annotations["summary"]:
        return Change(worded, finding)
    return Change(alert if alert.annotations else worded)


def resolved(alert: Alert, reason: str, now_s: float) -> Alert:
    words = {"resolution": reason, "description": f"{reason}\n{alert.annotations['description']}"}
    ends_s = max(int(now_s), alert.starts_s)
    return replace(alert, state="resolved", ends_s=ends_s, annotations=alert.annotations | words)
