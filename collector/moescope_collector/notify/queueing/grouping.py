"""Decides what a receiver is told, from the alerts, its earlier deliveries and the time. No I/O.

A group has at most one pending delivery. The next is worked out only when that has ended, from what the
receiver then knows. So messages keep their order, and an outage builds up no backlog.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from moescope_collector.alerts.alert import Alert, fitting
from moescope_collector.notify.queueing.delivery import Delivery, Episode, Kind, episode, group_key

SEVERITIES = ("info", "warning", "critical")
MAX_PENDING = 1000  # for each receiver; further groups wait for room
STALE_S = 3600  # then a pending delivery gives way to the present state
GIVE_UP_S = 86_400  # the same, for one that may have arrived
REFUSED_S = 600  # before a receiver is offered again what it has refused


@dataclass(frozen=True)
class Route:
    receiver: str
    group_by: list[str]
    group_interval_s: float
    repeat_interval_s: float
    min_severity: str = "info"
    match: dict[str, list[str]] = field(default_factory=dict)
    exclude: dict[str, list[str]] = field(default_factory=dict)

    def takes(self, alert: Alert) -> bool:
        return (
            rank(alert) >= SEVERITIES.index(self.min_severity)
            and all(fitting(alert.labels, self.match))
            and not any(fitting(alert.labels, self.exclude))
        )

    def group_of(self, alert: Alert) -> dict[str, str]:
        by_all = "*" in self.group_by
        return {name: value for name, value in alert.labels.items() if by_all or name in self.group_by}


@dataclass
class _Group:
    labels: dict[str, str]
    told: Delivery | None = None  # the last that arrived
    latest: Delivery | None = None  # the last of any state

    @property
    def known(self) -> dict[Episode, Alert]:
        return self.told.open if self.told else {}


def rank(alert: Alert) -> int:
    severity = alert.labels.get("severity", "")
    return SEVERITIES.index(severity if severity in SEVERITIES else "warning")


def plan(route: Route, before: list[Delivery], alerts: dict[Episode, Alert], now_s: float) -> list[Delivery]:
    """The deliveries to add, and those of `before` to drop, in their new state."""
    groups = _groups(before)
    changes = [  # only two leaders at once leave these
        drop(each, "A newer notification replaced it", now_s)
        for each in before
        if each.state == "pending" and each is not groups[each.group_key].latest
    ]
    room = MAX_PENDING - sum(each.state == "pending" for each in before)
    joining = _joining(route, groups, alerts)
    for key, group in groups.items():
        fresh = _next(route, group, joining[key], alerts, now_s)
        last = group.latest
        if last and last.state == "pending":
            if not (reason := _outdated(last, fresh, alerts, now_s)):
                continue
            changes.append(drop(last, reason, now_s))
            room += 1
            if fresh:  # it takes over the wait, which the receiver may have asked for
                fresh = replace(fresh, due_s=max(last.due_s, now_s))
        elif last and fresh and _was_just_refused(route, last, fresh, now_s):
            continue
        if fresh and room > 0:
            changes.append(fresh)
            room -= 1
    return changes


def still_needed(deliveries: list[Delivery], now_s: float) -> list[Delivery]:
    """All that `plan` can use of one receiver's deliveries."""
    needed = {each.id: each for each in deliveries if each.state == "pending"}
    for group in _groups(deliveries).values():
        if group.known or (group.latest and now_s - group.latest.updated_s < STALE_S):
            needed |= {each.id: each for each in (group.told, group.latest) if each}
    return list(needed.values())


def drop(delivery: Delivery, reason: str, now_s: float) -> Delivery:
    error = f"{reason}. Last error: {delivery.last_error}" if delivery.last_error else reason
    return delivery.changed(now_s, state="dropped", last_error=error)


def _groups(deliveries: list[Delivery]) -> dict[str, _Group]:
    groups: dict[str, _Group] = {}
    for each in sorted(deliveries, key=lambda each: each.created_s):
        group = groups.setdefault(each.group_key, _Group(each.group_labels))
        group.latest = each
        if each.state == "delivered":
            group.told = each
    return groups


def _joining(route: Route, groups: dict[str, _Group], alerts: dict[Episode, Alert]) -> dict[str, list[Alert]]:
    """The alerts that are news to the receiver, by group. New groups are added to `groups`.

    An alert stays in the group that announced it, even if the config file now says otherwise. If it fires
    again, it waits for the resolve to arrive or be refused.
    """
    known = {key for group in groups.values() for key in group.known}
    held_up = {
        fingerprint
        for group in groups.values()
        if group.latest and group.latest.state != "failed"
        for fingerprint, _ in group.known
    }
    queued_in = {
        fingerprint: key
        for key, group in groups.items()
        if group.latest and group.latest.state == "pending"
        for fingerprint, _ in group.latest.open
    }
    joining = defaultdict(list)
    for (fingerprint, starts_s), alert in alerts.items():
        is_news = (fingerprint, starts_s) not in known and fingerprint not in held_up
        if is_news and alert.state == "firing" and not alert.is_muted and route.takes(alert):
            labels = route.group_of(alert)
            key = queued_in.get(fingerprint) or group_key(labels)
            groups.setdefault(key, _Group(labels))
            joining[key].append(alert)
    return joining


def _next(
    route: Route, group: _Group, new: list[Alert], alerts: dict[Episode, Alert], now_s: float
) -> Delivery | None:
    renewed = {alert.fingerprint for alert in new}
    known = [
        _as_of_now(old, alerts.get(key), now_s) for key, old in group.known.items() if key[0] not in renewed
    ]
    since_told_s = now_s - group.told.updated_s if group.told else 0
    if not (kind := _kind(route, known, new, since_told_s)):
        return None
    contents = sorted(new + known, key=lambda alert: (-rank(alert), -alert.starts_s))
    # A group's deliveries are ordered by this, and a new leader's clock may be behind.
    created_s = max(now_s, group.latest.created_s + 0.01) if group.latest else now_s
    return Delivery(route.receiver, group.labels, kind, tuple(contents), created_s, now_s, now_s)


def _kind(route: Route, known: list[Alert], new: list[Alert], since_told_s: float) -> Kind | None:
    lasting = [alert for alert in known if alert.state == "firing"]
    if not known:
        return "firing" if new else None
    if not lasting and not new:
        return "resolved"
    is_audible = any(not alert.is_muted for alert in lasting)
    if new or len(lasting) < len(known):
        return None if since_told_s < route.group_interval_s else "added" if new else "eased"
    return "repeat" if is_audible and since_told_s >= route.repeat_interval_s else None


def _as_of_now(old: Alert, current: Alert | None, now_s: float) -> Alert:
    if current and current.state != "pending":
        return current
    return replace(old, state="resolved", ends_s=max(old.starts_s, int(now_s)))  # its rule is gone


def _outdated(pending: Delivery, fresh: Delivery | None, alerts: dict[Episode, Alert], now_s: float) -> str:
    """Why it should no longer be sent; empty if it should."""
    if pending.kind == "repeat" and (not fresh or fresh.kind != "repeat"):
        return "The alerts changed before this repeat arrived"
    # One that may have arrived has to go through, or the receiver might never get its resolve.
    if now_s - pending.created_s >= (GIVE_UP_S if pending.unanswered else STALE_S):
        return "It grew too old to send"
    current = (alerts.get(episode(alert)) for alert in pending.firing)
    if not pending.unanswered and any(alert and alert.is_muted for alert in current):
        return "An alert was muted before it arrived"
    return ""


def _was_just_refused(route: Route, last: Delivery, fresh: Delivery, now_s: float) -> bool:
    is_recent = now_s - last.updated_s < min(REFUSED_S, route.repeat_interval_s)
    return last.state == "failed" and is_recent and last.open.keys() == fresh.open.keys()
