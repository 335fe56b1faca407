"""Is it routing, a slow GPU, or the telemetry itself?"""

from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Limits, Link, Panel, Unit

NO_TRAFFIC = "No tokens were routed in this range. Widen it, or clear a filter."

DASHBOARD = Dashboard(
    id="overview",
    title="Overview",
    explanation="Is it routing, a slow GPU, or the telemetry itself?",
    position=10,
    panels=(
        Panel(
            title="Ranks reporting",
            explanation="The share of the expected ranks that still send windows.",
            query="panels/overview/reporting",
            kind=Kind.STAT,
            unit=Unit.SHARE,
            limits=Limits(warning=0.999, critical=0.9),
            link=Link("overview"),
            empty="No engine reported in this range.",
            width=6,
        ),
        Panel(
            title="Picks per second",
            explanation="Picks of routed experts, by phase.",
            query="panels/overview/picks",
            kind=Kind.SERIES,
            unit=Unit.PER_SECOND,
            is_stacked=True,
            empty=NO_TRAFFIC,
            width=18,
        ),
        Panel(
            title="Load by layer and expert",
            explanation="Each expert's picks over the mean of its layer.",
            query="panels/overview/load",
            kind=Kind.HEATMAP,
            unit=Unit.RATIO,
            axes=("Expert", "Layer"),
            midpoint=1,
            link=Link("overview", {"layer": "y"}),
            empty=NO_TRAFFIC,
        ),
        Panel(
            title="Hottest expert over time",
            explanation="The busiest expert of each layer, over the layer's mean.",
            query="panels/overview/peaks",
            kind=Kind.TIME_HEATMAP,
            unit=Unit.RATIO,
            axes=("Time", "Layer"),
            empty=NO_TRAFFIC,
        ),
        Panel(
            title="Hottest experts",
            explanation="The experts with the most picks for their layer.",
            query="panels/overview/hottest",
            kind=Kind.TABLE,
            columns=(
                Column("layer", "Layer", Unit.ID),
                Column("expert", "Expert", Unit.ID),
                Column("ratio", "x mean", Unit.RATIO),
            ),
            link=Link("overview", {"layer": "layer"}),
            empty=NO_TRAFFIC,
        ),
        Panel(
            title="Hottest expert by layer",
            explanation="The busiest expert of each layer, over the layer's mean.",
            query="panels/overview/layers",
            kind=Kind.BARS,
            unit=Unit.RATIO,
            axes=("Layer", "x mean"),
            empty=NO_TRAFFIC,
        ),
    ),
)
