"""One notification to one receiver, and how far it has come."""

import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from moescope_collector.alerts.alert import Alert, fingerprint

# A group's first alerts; more of them; some have ended; nothing has changed; the last has ended.
Kind = Literal["firing", "added", "eased", "repeat", "resolved"]
Progress = Literal["pending", "delivered", "failed", "dropped"]
Episode = tuple[str, int]


def episode(alert: Alert) -> Episode:
    """An alert that fires again has the same fingerprint, and a new start."""
    return alert.fingerprint, alert.starts_s


def group_key(labels: dict[str, str]) -> str:
    return fingerprint(labels, digits=32)


@dataclass(frozen=True)
class Delivery:
    """What it says never changes, so a receiver can tell a second copy by its id."""

    receiver: str
    group_labels: dict[str, str]
    kind: Kind
    alerts: tuple[Alert, ...]  # a firing alert that is muted is not sent, but its resolve is still owed
    created_s: float
    updated_s: float = 0
    due_s: float = 0
    state: Progress = "pending"
    attempts: int = 0
    unanswered: int = 0  # attempts that may have arrived: under way, timed out or cut by a crash
    last_error: str = ""
    version: int = 0
    id: str = field(default_factory=lambda: f"msg_{secrets.token_hex(16)}")

    @cached_property
    def group_key(self) -> str:
        return group_key(self.group_labels)

    @cached_property
    def open(self) -> dict[Episode, Alert]:
        """What the receiver holds to be firing once it has this."""
        return {episode(alert): alert for alert in self.alerts if alert.state == "firing"}

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.state == "firing" and not alert.is_muted]

    @property
    def resolved(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.state == "resolved"]

    @property
    def message(self) -> list[Alert]:
        return self.firing + self.resolved

    def changed(self, now_s: float, **changes: Any) -> Self:
        return replace(self, updated_s=now_s, version=self.version + 1, **changes)
