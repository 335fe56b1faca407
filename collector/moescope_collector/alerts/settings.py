"""The config file's `[alerts]`. It needs no NumPy, so that the commands which read it start quickly."""

import re
from dataclasses import fields
from datetime import UTC, datetime
from typing import Annotated, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StringConstraints,
    field_validator,
    model_validator,
)

from moescope_collector.alerts.alert import Severity, fitting, matches
from moescope_collector.alerts.section import (
    Interval,
    Matchers,
    RepeatInterval,
    Section,
    check_distinct,
    check_known,
)
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_schema.addresses import checked_url

SEVERITIES: dict[str, Severity] = {
    "RoutingDrift": "warning",
    "HotExpert": "warning",
    "ExpertWentCold": "warning",
    "RouterCollapse": "critical",
    "TokenDrops": "critical",
    "GpuImbalance": "warning",
    "SlowRank": "warning",
    "TelemetryBroken": "warning",
    "StoreDown": "critical",
    "RuleFailed": "warning",
}
LABELS = ("alertname", "severity", "model", "phase", "replica", "rank", "layer", "expert", "failed_rule")
LABEL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
THRESHOLDS = [each.name for each in fields(Thresholds)]
SHARES = ("cold_ratio", "collapse_ratio", "drop_share", "balance_loss")
LEAST = {"hot_ratio": 1, "silent_s": 30}


def _not_a_number(value: object) -> object:
    """pydantic would take 30, or "20270131", for a time in 1970."""
    if isinstance(value, int | float) or re.fullmatch(r"-?[\d.]+", str(value)):
        raise ValueError("it must be a time such as 2027-01-31T14:00:00Z")
    return value


def _in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=time.tzinfo or UTC)


def _checked_base(url: str) -> str:
    if re.search(r"[@?#]", url):  # it goes into every notification
        raise ValueError("the address must have no password, query or fragment")
    return checked_url(url, "https://moescope.example.com").rstrip("/")


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Time = Annotated[datetime, BeforeValidator(_not_a_number), AfterValidator(_in_utc)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class RuleSettings(Section, frozen=True):
    enabled: StrictBool = True
    severity: Severity | None = None


class SqlRule(Section, frozen=True):
    """Each row that the query gives is one alert while its `value` is past the threshold."""

    name: str
    sql: Text
    above: Number | None = None
    below: Number | None = None
    pending_for: Interval = 0
    every: RepeatInterval = 30
    severity: Severity = "warning"
    summary: str = ""
    runbook_url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name in SEVERITIES:
            raise ValueError(f"{name} is a built-in rule")
        if not LABEL_NAME.fullmatch(name):
            raise ValueError("it must be one word of at most 64 letters, digits and underscores")
        return name

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")
        return self


class Period(Section, frozen=True):
    since: Time | None = None
    until: Time

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.since and self.since >= self.until:
            raise ValueError("`since` must be before `until`")
        return self


class Silence(Period, frozen=True):
    match: Annotated[Matchers, Field(min_length=1)]
    comment: str = ""

    def mutes(self, labels: dict[str, str], now_s: float) -> bool:
        is_on = (self.since.timestamp() if self.since else 0) <= now_s < self.until.timestamp()
        return is_on and all(fitting(labels, self.match))


class PinnedBaseline(Period, frozen=True):
    model: Text
    since: Time


class AlertSettings(Section, frozen=True):
    """The config file's `[alerts]`."""

    external_url: Annotated[str, AfterValidator(_checked_base)] | None = None
    rules: dict[str, RuleSettings] = Field(default_factory=dict)
    thresholds: dict[str, Annotated[Number, Field(gt=0)]] = Field(default_factory=dict)
    sql_rules: list[SqlRule] = Field(default_factory=list)
    silences: list[Silence] = Field(default_factory=list)
    baselines: list[PinnedBaseline] = Field(default_factory=list)

    @field_validator("rules")
    @classmethod
    def _check_rules(cls, rules: dict[str, RuleSettings]) -> dict[str, RuleSettings]:
        for name in rules:
            check_known(name, SEVERITIES, "a built-in rule")
        return rules

    @field_validator("thresholds")
    @classmethod
    def _check_thresholds(cls, thresholds: dict[str, float]) -> dict[str, float]:
        for name, value in thresholds.items():
            check_known(name, THRESHOLDS, "a threshold")
            if name in SHARES and value >= 1:
                raise ValueError(f"{name} is a share, so it must be below 1")
            if value < LEAST.get(name, 0):
                raise ValueError(f"{name} must be at least {LEAST[name]}")
        return thresholds

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_distinct([rule.name for rule in self.sql_rules], "sql_rules")
        check_distinct([each.model for each in self.baselines], "baselines")
        for number, silence in enumerate(self.silences):
            self.check_matchers(silence.match, f"in silences.{number}.match")
        return self

    def check_matchers(self, match: dict[str, list[str]], place: str) -> None:
        """Raises ValueError for one that can match nothing, which would else be found out at night."""
        rules = [*SEVERITIES, *(rule.name for rule in self.sql_rules)]
        columns = {word for rule in self.sql_rules for word in LABEL_NAME.findall(rule.sql)}
        for key in match.keys() - columns:
            check_known(key, LABELS, f"a label, {place}")
        for key, known, what in (
            ("alertname", rules, "rule"),
            ("severity", list(get_args(Severity)), "severity"),
        ):
            for pattern in match.get(key, []):
                if not any(matches(name, [pattern]) for name in known):
                    check_known(pattern, known, f"a {what}, {place}")

    def severity(self, rule: str) -> Severity | None:
        """None for a rule that is switched off, or is no longer in the file."""
        if rule not in SEVERITIES:
            return next((each.severity for each in self.sql_rules if each.name == rule), None)
        chosen = self.rules.get(rule, RuleSettings())
        return (chosen.severity or SEVERITIES[rule]) if chosen.enabled else None

    def baseline(self, model: str) -> PinnedBaseline | None:
        return next((each for each in self.baselines if each.model == model), None)

    def mutes(self, labels: dict[str, str], now_s: float) -> bool:
        return any(silence.mutes(labels, now_s) for silence in self.silences)
