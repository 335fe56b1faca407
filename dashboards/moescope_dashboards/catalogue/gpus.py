"""Which GPUs carry the load, and which take the time."""

from moescope_dashboards.catalogue.empty_texts import NO_PLACEMENT, NO_TIMES
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Link, Panel, Unit

BALANCE = Panel(
    title="GPU balance",
    explanation="Mean GPU load over the highest, by layer, then averaged; 1 is even. Single steps do worse.",
    query="panels/gpus/balance",
    kind=Kind.SERIES,
    empty=NO_PLACEMENT,
    width=8,
)
LOST = Panel(
    title="GPU time lost to imbalance",
    explanation="The share of a layer's time that the mean GPU waits for the busiest, or the slowest.",
    query="panels/gpus/lost",
    kind=Kind.SERIES,
    unit=Unit.SHARE,
    empty="This needs a placement, or timed layers on two ranks of a replica.",
    width=8,
)
LATENCY = Panel(
    title="Layer time",
    explanation="The measured time of one MoE layer in one step, averaged over a rank's layers.",
    query="panels/gpus/latency",
    kind=Kind.SERIES,
    unit=Unit.MICROSECONDS,
    empty=NO_TIMES,
    width=8,
)
STRAGGLERS = Panel(
    title="Stragglers",
    explanation="Each rank's last step over its peers' median. A late rank looks fast, as the others wait.",
    query="panels/gpus/stragglers",
    kind=Kind.TABLE,
    columns=(
        Column("served_by", "Replica"),
        Column("rank", "Rank", Unit.ID),
        Column("gpu_id", "GPU", Unit.ID),
        Column("slowness", "Time", Unit.RATIO),
        Column("load", "Load", Unit.RATIO),
        Column("reading", "Reading"),
        Column("since", "Since", Unit.TIME),
    ),
    link=Link("gpus", {"replica": "served_by"}),
    empty="This needs timed layers on two ranks of a replica.",
    width=14,
)
BUSIEST = Panel(
    title="Busiest GPUs",
    explanation="By their place in the placement. An estimate shares an expert evenly between its copies.",
    query="panels/gpus/busiest",
    kind=Kind.TABLE,
    columns=(
        Column("served_by", "Replica"),
        Column("layer", "Layer", Unit.ID),
        Column("gpu", "GPU", Unit.ID),
        Column("load", "x mean", Unit.RATIO),
        Column("basis", "Load is"),
    ),
    link=Link("hot", {"replica": "served_by", "layer": "layer"}),
    empty=NO_PLACEMENT,
    width=10,
)
LOAD = Panel(
    title="Load by layer and GPU",
    explanation="Picks over the replica's mean, for the 128 busiest; an estimate unless slots are counted.",
    query="panels/gpus/load",
    kind=Kind.HEATMAP,
    unit=Unit.RATIO,
    axes=("Layer", "GPU"),
    midpoint=1,
    empty=NO_PLACEMENT,
    width=24,
    height=12,
)
TIME = Panel(
    title="Time by layer and GPU",
    explanation="Measured time per step, for the 128 slowest ranks. It may include waiting for the others.",
    query="panels/gpus/time",
    kind=Kind.HEATMAP,
    unit=Unit.MICROSECONDS,
    axes=("Layer", "Rank"),
    empty=NO_TIMES,
    width=24,
    height=12,
)

DASHBOARD = Dashboard(
    id="gpus",
    title="GPUs and latency",
    explanation="Is a GPU overloaded, or is it slow?",
    position=40,
    panels=(BALANCE, LOST, LATENCY, STRAGGLERS, BUSIEST, LOAD, TIME),
)
