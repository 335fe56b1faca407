"""An alert, as people and receivers get it."""

import hashlib
import json
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

State = Literal["pending", "firing", "resolved"]
Severity = Literal["critical", "warning", "info"]


@dataclass(frozen=True)
class Alert:
    """One episode. Its labels say which alert it is, so measurements go in the annotations."""

    labels: dict[str, str]  # alertname and severity; model, phase and the subject, as they apply
    state: State
    starts_s: int
    ends_s: int | None = None
    annotations: dict[str, str] = field(default_factory=dict)  # summary, description and two links
    details: dict[str, Any] = field(default_factory=dict)  # the description's facts, as JSON values
    is_muted: bool = False  # by a silence
    fired_s: int | None = None  # when it stopped being pending

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.labels)


def fingerprint(labels: dict[str, str], digits: int = 16) -> str:
    return hashlib.sha256(json.dumps(labels, sort_keys=True).encode()).hexdigest()[:digits]


def matches(label: str, patterns: list[str]) -> bool:
    """A pattern is the label itself, or a shell's."""
    return any(label == pattern or fnmatchcase(label, pattern) for pattern in patterns)


def fitting(labels: dict[str, str], matchers: dict[str, list[str]]) -> list[bool]:
    """Whether each matcher fits. A missing label is empty."""
    return [matches(labels.get(name, ""), patterns) for name, patterns in matchers.items()]
