"""Is there balance to gain, and did the last rebalance help?"""

from moescope_dashboards.catalogue.empty_texts import NO_PLACEMENT
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Link, Panel, Unit

NOTHING_LATELY = "This needs a placement, and traffic in the last two minutes of the range."
NO_REBALANCE = "No replica that served in this range has changed its placement."
TO_REPLICA = Link("placement", {"replica": "served_by"})

NOW = Panel(
    title="Balance now",
    explanation="Mean GPU load over the highest, in the last two minutes; 1 is even.",
    query="panels/overview/balance_now",
    kind=Kind.STAT,
    link=Link("gpus"),
    empty=NOTHING_LATELY,
    width=8,
    height=4,
)
ACHIEVABLE = Panel(
    title="Achievable",
    explanation="An estimate of the best flat plan for that traffic. Groups kept within nodes reach less.",
    query="panels/placement/achievable",
    kind=Kind.STAT,
    empty=NOTHING_LATELY,
    width=8,
    height=4,
)
GAIN = Panel(
    title="Gain of the last rebalance",
    explanation="Balance under the new placement less that under the old, both on the traffic that followed.",
    query="panels/placement/gain",
    kind=Kind.STAT,
    empty=NO_REBALANCE,
    width=8,
    height=4,
)
HISTORY = Panel(
    title="Balance against what is achievable",
    explanation="A gap that grows after each rebalance means that the traffic drifts away from the plan.",
    query="panels/placement/history",
    kind=Kind.SERIES,
    dashed="achievable now",
    empty=NO_PLACEMENT,
)
LAYERS = Panel(
    title="Balance to gain, by layer",
    explanation="What is achievable, less the balance now.",
    query="panels/placement/layers",
    kind=Kind.BARS,
    axes=("Layer", "Balance"),
    link=Link("gpus", {"layer": "label"}),
    empty=NOTHING_LATELY,
)
REPLICAS = Panel(
    title="Should I rebalance?",
    explanation="In little traffic, some of the gap is chance. moescope plan tells the two apart.",
    query="panels/placement/replicas",
    kind=Kind.TABLE,
    columns=(
        Column("served_by", "Replica"),
        Column("gpu_number", "GPUs", Unit.COUNT),
        Column("slot_number", "Slots", Unit.COUNT),
        Column("now", "Now", Unit.NUMBER),
        Column("at_best", "Achievable", Unit.NUMBER),
        Column("reading", "Reading"),
    ),
    link=TO_REPLICA,
    empty=NOTHING_LATELY,
)
REBALANCES = Panel(
    title="Did the last rebalance help?",
    explanation="The balance of each replica's old and new placement, on the ten minutes after the change.",
    query="panels/placement/rebalances",
    kind=Kind.TABLE,
    columns=(
        Column("served_by", "Replica"),
        Column("rebalanced", "When", Unit.TIME),
        Column("moved_slots", "Slots moved", Unit.COUNT),
        Column("under_old", "Old", Unit.NUMBER),
        Column("under_new", "New", Unit.NUMBER),
        Column("reading", "Reading"),
    ),
    link=TO_REPLICA,
    empty=NO_REBALANCE,
)

DASHBOARD = Dashboard(
    id="placement",
    title="Placement",
    explanation="Is there balance to gain, and did the last rebalance help?",
    position=60,
    panels=(NOW, ACHIEVABLE, GAIN, HISTORY, LAYERS, REPLICAS, REBALANCES),
)
