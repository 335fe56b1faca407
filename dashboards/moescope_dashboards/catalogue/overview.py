"""The one screen for 3 a.m. Its charts and tables are those of the other dashboards, and lead there."""

from dataclasses import replace

from moescope_dashboards.catalogue import drift, gpus, hot
from moescope_dashboards.catalogue.empty_texts import NO_REPORTS
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Limits, Link, Panel, Unit

VERDICT = Panel(
    title="What is wrong?",
    explanation="At the end of the range. While the telemetry is in doubt, so are the other answers.",
    query="panels/overview/verdict",
    kind=Kind.TABLE,
    columns=(
        Column("question", "Area"),
        Column("status", "Status", Unit.STATUS),
        Column("answer", "Finding"),
        Column("since", "Since", Unit.TIME),
    ),
    link=Link("health", {"view": "view"}),
    empty=NO_REPORTS,
    width=15,
    height=5,
)
TOKENS_NOW = Panel(
    title="Tokens",
    explanation="Per second, in the last whole minute or step of the range.",
    query="panels/overview/tokens_now",
    kind=Kind.STAT,
    unit=Unit.PER_SECOND,
    link=Link("hot"),
    empty="No recent whole step with traffic.",
    width=3,
    height=5,
)
BALANCE_NOW = Panel(
    title="Balance",
    explanation="Mean GPU load over the highest, in the last minutes of the range; 1 is even.",
    query="panels/overview/balance_now",
    kind=Kind.STAT,
    limits=Limits(warning=0.7, critical=0.5),
    link=Link("gpus"),
    empty="Needs a placement and recent traffic.",
    width=3,
    height=5,
)
DRIFT_NOW = Panel(
    title="Drift",
    explanation="The latest score over its threshold; above 1, routing has changed.",
    query="panels/overview/drift_now",
    kind=Kind.STAT,
    unit=Unit.RATIO,
    limits=Limits(warning=1, critical=20),
    link=Link("drift"),
    empty="Still learning, or no recent traffic.",
    width=3,
    height=5,
)
TOKENS = Panel(
    title="Tokens per second",
    explanation="Tokens through the routers, without padding. The mean over each whole step.",
    query="panels/overview/tokens",
    kind=Kind.SERIES,
    unit=Unit.PER_SECOND,
    is_stacked=True,
    link=Link("hot"),
    empty="No whole step with traffic in this range yet. Wait a moment, widen it, or clear a filter.",
    width=8,
    height=6,
)
ALERTS = Panel(
    title="Alerts",
    explanation="Those firing at the end of the range, then the others in it.",
    query="panels/overview/alerts",
    kind=Kind.TABLE,
    columns=(
        Column("status", "Severity", Unit.STATUS),
        Column("rule", "Rule"),
        Column("phase", "Phase"),
        Column("stage", "State"),
        Column("summary", "Summary"),
        Column("since", "Since", Unit.TIME),
        Column("until", "Until", Unit.TIME),
    ),
    link=Link("drift", {"view": "view"}),
    empty="No alert in this range.",
    width=24,
    height=6,
)

DASHBOARD = Dashboard(
    id="overview",
    title="Overview",
    explanation="Is it routing, a slow GPU, or the telemetry itself?",
    position=10,
    panels=(
        VERDICT,
        TOKENS_NOW,
        BALANCE_NOW,
        DRIFT_NOW,
        TOKENS,
        replace(gpus.BALANCE, link=Link("gpus"), width=8, height=6),
        replace(drift.SCORE, link=Link("drift"), width=8, height=6),
        replace(drift.MOVED, title="Which experts moved?", width=8, height=6),
        replace(gpus.STRAGGLERS, title="Which GPU is slow?", width=9, height=6),
        replace(drift.TENANTS, title="Who moved them?", width=7, height=6),
        replace(hot.LOAD, height=9),
        ALERTS,
    ),
)
