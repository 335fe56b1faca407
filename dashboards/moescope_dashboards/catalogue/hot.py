"""Which experts take the load."""

from moescope_dashboards.catalogue.empty_texts import NO_TRAFFIC
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Limits, Link, Panel, Unit

PICKS, SHARE = Column("picks", "Picks", Unit.COUNT), Column("part", "Share", Unit.SHARE)
GATE = Column("mean_gate", "Gate score", Unit.NUMBER)
EXPERT_COLUMNS = (
    Column("layer", "Layer", Unit.ID),
    Column("expert", "Expert", Unit.ID),
    PICKS,
    SHARE,
    Column("times_mean", "x mean", Unit.RATIO),
)

LOAD = Panel(
    title="Load by layer and expert",
    explanation="Each expert's picks over the mean of its layer. Some hot experts are normal.",
    query="panels/hot/load",
    kind=Kind.HEATMAP,
    unit=Unit.RATIO,
    axes=("Expert", "Layer"),
    midpoint=1,
    columns=(
        PICKS,
        SHARE,
        GATE,
        Column("time_per_step", "Latency (an estimate, unless timed per expert)", Unit.MICROSECONDS),
    ),
    link=Link("hot", {"layer": "y"}),
    empty=NO_TRAFFIC,
    width=24,
    height=12,
)
PANELS = (
    LOAD,
    Panel(
        title="Hottest experts",
        explanation="The most picks for their layer. Latency is known only over all replicas and tenants.",
        query="panels/hot/hottest",
        kind=Kind.TABLE,
        columns=(
            *EXPERT_COLUMNS,
            Column("turned_away", "Dropped", Unit.COUNT),
            GATE,
            Column("time_per_step", "Latency", Unit.MICROSECONDS),
            Column("basis", "Latency is"),
        ),
        link=Link("hot", {"layer": "layer"}),
        empty=NO_TRAFFIC,
        width=15,
    ),
    Panel(
        title="Coldest experts",
        explanation="The fewest picks for their layer, idle ones first.",
        query="panels/hot/coldest",
        kind=Kind.TABLE,
        columns=EXPERT_COLUMNS,
        link=Link("hot", {"layer": "layer"}),
        empty=NO_TRAFFIC,
        width=9,
    ),
    Panel(
        title="Load over time",
        explanation="Over the layer's mean: the 32 highest peaks, or every expert if you choose one layer.",
        query="panels/hot/history",
        kind=Kind.TIME_HEATMAP,
        unit=Unit.RATIO,
        axes=("Time", "Layer and expert"),
        midpoint=1,
        empty=NO_TRAFFIC,
        width=24,
        height=12,
    ),
    Panel(
        title="Entropy",
        explanation="Of a layer's picks, over the most it could be: 1 is even, and 0 is one expert.",
        query="panels/hot/entropy",
        kind=Kind.SERIES,
        empty=NO_TRAFFIC,
        width=8,
    ),
    Panel(
        title="Coefficient of variation",
        explanation="The standard deviation of a layer's picks by expert, over their mean: 0 is even.",
        query="panels/hot/variation",
        kind=Kind.SERIES,
        empty=NO_TRAFFIC,
        width=8,
    ),
    Panel(
        title="Dropped picks",
        explanation="The share of picks that experts turned away for lack of capacity.",
        query="panels/hot/drops",
        kind=Kind.SERIES,
        unit=Unit.SHARE,
        empty=NO_TRAFFIC,
        width=8,
    ),
    Panel(
        title="Variation by layer",
        explanation="Each layer's coefficient of variation over the whole range.",
        query="panels/hot/layers",
        kind=Kind.BARS,
        axes=("Layer", "Coefficient of variation"),
        link=Link("hot", {"layer": "label"}),
        empty=NO_TRAFFIC,
        width=12,
    ),
    Panel(
        title="Auxiliary loss",
        explanation="The Switch Transformer's balance loss, by window: an even router scores 1.",
        query="panels/hot/aux_loss",
        kind=Kind.SERIES,
        empty="No router probabilities were recorded in this range. See record_router.",
        width=8,
    ),
    Panel(
        title="Picks shown",
        explanation="Broken captures are left out, and so is a tenant while it is not among the 32 busiest.",
        query="panels/hot/coverage",
        kind=Kind.STAT,
        unit=Unit.SHARE,
        limits=Limits(warning=0.9, critical=0.5),
        link=Link("health"),
        empty="No traffic.",
        width=4,
    ),
    Panel(
        title="Gate scores",
        explanation="The mean weight of each expert's picks. Weights are the model's own.",
        query="panels/hot/gates",
        kind=Kind.HEATMAP,
        axes=("Expert", "Layer"),
        link=Link("hot", {"layer": "y"}),
        empty="No gate weights were recorded in this range.",
        width=24,
        height=12,
    ),
    Panel(
        title="Router bias",
        explanation="The latest bias that steers each expert's selection, with the range's last traffic.",
        query="panels/hot/biases",
        kind=Kind.HEATMAP,
        midpoint=0,
        axes=("Expert", "Layer"),
        link=Link("hot", {"layer": "y"}),
        empty="No biases were recorded with the last traffic of this range. See record_router.",
        width=24,
        height=12,
    ),
)

DASHBOARD = Dashboard(
    id="hot", title="Hot experts", explanation="Which experts take the load?", position=20, panels=PANELS
)
