"""Who gets which alerts, and how often."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from moescope_collector.alerts.alert import Severity
from moescope_collector.durations import seconds
from moescope_collector.errors import UserError
from moescope_collector.notify.secret import Key, SigningKey, Url

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
MAX_RECEIVERS = 64  # each has a thread
MAX_INTERVAL_S = 14 * 86_400  # the record of what was sent is kept for 30 days
OWN_HEADERS = re.compile(r"content-.*|webhook-.*|transfer-encoding", re.IGNORECASE)


def _interval(value: object) -> float:
    try:
        interval_s = 0 if str(value) in ("0", "0s") else seconds(str(value), "it")
    except UserError as error:
        raise ValueError(error) from None
    if interval_s > MAX_INTERVAL_S:
        raise ValueError("it must be at most 14d")
    return interval_s


def _repeat_interval(interval_s: float) -> float:
    if interval_s < 1:
        raise ValueError("it must be at least 1s")
    return interval_s


def _name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 64):
        raise ValueError("a name is 1 to 64 printable characters")
    return name


def _patterns(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not values or any(type(each) not in (str, int) for each in values):
        raise ValueError('it must be a pattern such as "deepseek-*", or a list of them')
    return [str(each) for each in values]


def _headers(headers: dict[str, Key]) -> dict[str, Key]:
    if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in headers):
        raise ValueError("a header's name is made of letters, digits and dashes")
    if taken := [name for name in headers if OWN_HEADERS.fullmatch(name)]:
        raise ValueError(f"moescope sets {taken[0]} itself")
    return headers


Interval = Annotated[float, BeforeValidator(_interval)]
RepeatInterval = Annotated[Interval, AfterValidator(_repeat_interval)]
Matchers = dict[str, Annotated[list[str], BeforeValidator(_patterns)]]
Headers = Annotated[dict[str, Key], AfterValidator(_headers)]


class _Receiver(BaseModel, extra="forbid", defer_build=True):
    name: Annotated[str, AfterValidator(_name)]
    url: Url
    min_severity: Severity = "info"
    match: Matchers = {}
    exclude: Matchers = {}


class _Grouped(_Receiver):
    """None takes the value in `[notify]`."""

    group_by: list[str] | None = None
    group_interval: Interval | None = None
    repeat_interval: RepeatInterval | None = None


class Webhook(_Grouped):
    type: Literal["webhook"]
    secret: SigningKey | None = None
    headers: Headers = {}


class Slack(_Grouped):
    type: Literal["slack"]


class PagerDuty(_Grouped):
    type: Literal["pagerduty"]
    url: Url = Field(PAGERDUTY_URL, validate_default=True)
    routing_key: Key


class Alertmanager(_Receiver):
    """It groups and repeats by its own configuration."""

    type: Literal["alertmanager"]
    headers: Headers = {}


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


class NotifySettings(BaseModel, extra="forbid"):
    """The config file's `[notify]`."""

    group_by: list[str] = ["alertname", "model"]
    group_interval: Interval = 30
    repeat_interval: RepeatInterval = 4 * 3600
    receivers: Receivers = []

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [receiver.name for receiver in self.receivers]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two receivers are named {twice[0]!r}")
        return self

    def check_labels(self, check: Callable[[dict[str, list[str]], str], None]) -> None:
        """Gives `check` every label that is named, and its place. A misspelt one would lose pages."""
        sections = {"": self} | {f"receivers.{n}.": each for n, each in enumerate(self.receivers)}
        for place, section in sections.items():
            names = getattr(section, "group_by", None) or []
            check({name: [] for name in names if name != "*"}, f"in {place}group_by")
            for key in ("match", "exclude"):
                check(getattr(section, key, {}), f"in {place}{key}")
