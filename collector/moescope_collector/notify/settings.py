"""Who gets which alerts, and how often."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from moescope_collector.alerts.alert import Severity
from moescope_collector.alerts.section import Interval, Matchers, RepeatInterval, Section, check_distinct
from moescope_collector.notify.secret import Key, SigningKey, Url

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
MAX_RECEIVERS = 64  # each has a thread
OWN_HEADERS = re.compile(r"content-.*|webhook-.*|transfer-encoding", re.IGNORECASE)


def _name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 64):
        raise ValueError("a name is 1 to 64 printable characters")
    return name


def _headers(headers: dict[str, Key]) -> dict[str, Key]:
    if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in headers):
        raise ValueError("a header's name is made of letters, digits and dashes")
    if taken := [name for name in headers if OWN_HEADERS.fullmatch(name)]:
        raise ValueError(f"moescope sets {taken[0]} itself")
    return headers


Headers = Annotated[dict[str, Key], AfterValidator(_headers)]


class _Receiver(Section, frozen=True):
    name: Annotated[str, AfterValidator(_name)]
    url: Url
    min_severity: Severity = "info"
    match: Matchers = Field(default_factory=dict)
    exclude: Matchers = Field(default_factory=dict)


class _Grouped(_Receiver, frozen=True):
    """None takes the value in `[notify]`."""

    group_by: list[str] | None = None
    group_interval: Interval | None = None
    repeat_interval: RepeatInterval | None = None


class Webhook(_Grouped, frozen=True):
    type: Literal["webhook"]
    secret: SigningKey | None = None
    headers: Headers = Field(default_factory=dict)


class Slack(_Grouped, frozen=True):
    type: Literal["slack"]


class PagerDuty(_Grouped, frozen=True):
    type: Literal["pagerduty"]
    url: Url = Field(PAGERDUTY_URL, validate_default=True)
    routing_key: Key


class Alertmanager(_Receiver, frozen=True):
    """It groups and repeats by its own configuration."""

    type: Literal["alertmanager"]
    headers: Headers = Field(default_factory=dict)


def _tables(value: object) -> object:
    """For two likely mistakes that pydantic has no plain words for."""
    if not isinstance(value, list):
        raise ValueError("each receiver starts with [[notify.receivers]], in double brackets")
    if any(isinstance(each, dict) and "type" not in each for each in value):
        raise ValueError("each receiver needs a type: webhook, slack, pagerduty or alertmanager")
    return value


Receiver = Webhook | Slack | PagerDuty | Alertmanager
Receivers = Annotated[
    list[Annotated[Receiver, Field(discriminator="type")]],
    Field(max_length=MAX_RECEIVERS),
    BeforeValidator(_tables),
]


class NotifySettings(Section, frozen=True):
    """The config file's `[notify]`."""

    group_by: list[str] = Field(default_factory=lambda: ["alertname", "model"])
    group_interval: Interval = 30
    repeat_interval: RepeatInterval = 4 * 3600
    receivers: Receivers = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        check_distinct([receiver.name for receiver in self.receivers], "receivers")
        return self

    def check_labels(self, check: Callable[[dict[str, list[str]], str], None]) -> None:
        """Gives `check` every label that is named, and its place. A misspelt one would lose pages."""
        sections = {"": self} | {f"receivers.{n}.": each for n, each in enumerate(self.receivers)}
        for place, section in sections.items():
            names = getattr(section, "group_by", None) or []
            check({name: [] for name in names if name != "*"}, f"in {place}group_by")
            for key in ("match", "exclude"):
                check(getattr(section, key, {}), f"in {place}{key}")
