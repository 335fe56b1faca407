"""Whether the telemetry itself works."""

from moescope_dashboards.catalogue.empty_texts import NO_COLLECTOR, NO_REPORTS
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Limits, Link, Panel, Unit

NO_DELIVERIES = "No notification was due in this range."

PANELS = (
    Panel(
        title="Ranks reporting",
        explanation="Of those expected at the end of the range. A rank that closed is not missing.",
        query="panels/health/reporting",
        kind=Kind.STAT,
        unit=Unit.SHARE,
        limits=Limits(warning=0.9999, critical=0.9),
        empty=NO_REPORTS,
        width=8,
        height=4,
    ),
    Panel(
        title="Rejected records",
        explanation="Windows, points and spans that were invalid. Their senders log the reason.",
        query="panels/health/rejected",
        kind=Kind.STAT,
        unit=Unit.COUNT,
        limits=Limits(warning=1, critical=100),
        empty=NO_COLLECTOR,
        width=8,
        height=4,
    ),
    Panel(
        title="Undelivered notifications",
        explanation="Those that failed, or are still being retried.",
        query="panels/health/undelivered",
        kind=Kind.STAT,
        unit=Unit.COUNT,
        limits=Limits(warning=1, critical=3),
        empty=NO_DELIVERIES,
        width=8,
        height=4,
    ),
    Panel(
        title="Replicas",
        explanation="Those heard from in the last 15 minutes of the range, the worst first.",
        query="panels/health/replicas",
        kind=Kind.TABLE,
        columns=(
            Column("served_by", "Replica"),
            Column("status", "Status", Unit.STATUS),
            Column("finding", "Finding"),
            Column("ranks_heard", "Reporting", Unit.COUNT),
            Column("ranks_expected", "Expected", Unit.COUNT),
            Column("missing", "First missing"),
            Column("broken_layers", "Broken layers", Unit.COUNT),
            Column("lost_picks", "Lost picks", Unit.COUNT),
            Column("last_seen", "Last seen", Unit.TIME),
        ),
        link=Link("gpus", {"replica": "served_by"}),
        empty=NO_REPORTS,
        width=24,
    ),
    Panel(
        title="Ranks over time",
        explanation="Ranks that sent a window in each whole step, and the size of their replicas.",
        query="panels/health/ranks",
        kind=Kind.SERIES,
        unit=Unit.COUNT,
        dashed="expected",
        empty="No engine reported for a whole minute in this range.",
    ),
    Panel(
        title="Lag",
        explanation="From the end of a window until it is stored. A slow clock on an engine adds to it.",
        query="panels/health/lag",
        kind=Kind.SERIES,
        unit=Unit.SECONDS,
        empty="No window of a running engine arrived in this range.",
    ),
    Panel(
        title="Rejections and failures",
        explanation="In each step, over all collectors. A failed write loses nothing: senders retry.",
        query="panels/health/failures",
        kind=Kind.SERIES,
        unit=Unit.COUNT,
        empty=NO_COLLECTOR,
    ),
    Panel(
        title="Rollups waiting",
        explanation="Spans of time to be summed or rechecked. Up to 50 a model is usual; more means a lag.",
        query="panels/health/backlog",
        kind=Kind.SERIES,
        unit=Unit.COUNT,
        empty=NO_COLLECTOR,
    ),
    Panel(
        title="Audits",
        explanation="What the routers did besides load, over all layers. The first three should be 0.",
        query="panels/health/audits",
        kind=Kind.TABLE,
        columns=(
            Column("served_by", "Replica"),
            Column("broken_layers", "Broken captures", Unit.COUNT),
            Column("invalid_ids", "Invalid ids", Unit.COUNT),
            Column("non_finite_gates", "Non-finite gates", Unit.COUNT),
            Column("repeated_ids", "Repeated ids", Unit.COUNT),
            Column("skipped_picks", "Skipped picks", Unit.COUNT),
            Column("padding", "Padding", Unit.SHARE),
        ),
        link=Link("hot", {"replica": "served_by"}),
        empty="No window in this range has an audit. The hooks send one; plain metrics and files do not.",
        width=24,
    ),
    Panel(
        title="Webhook deliveries",
        explanation="The latest notifications, and what their receivers answered.",
        query="panels/health/deliveries",
        kind=Kind.TABLE,
        columns=(
            Column("time", "Time", Unit.TIME),
            Column("target", "Receiver"),
            Column("status", "Status", Unit.STATUS),
            Column("stage", "State"),
            Column("news", "Kind"),
            Column("attempts", "Attempts", Unit.COUNT),
            Column("last_error", "Last error"),
        ),
        empty=NO_DELIVERIES,
        width=24,
    ),
)

DASHBOARD = Dashboard(
    id="health", title="Pipeline health", explanation="Can the data be trusted?", position=50, panels=PANELS
)
