"""What changed in the routing, and who changed it."""

from moescope_dashboards.catalogue.empty_texts import NO_COMPARISON, NO_DRIFT, NO_REQUESTS
from moescope_dashboards.catalogue.types import Column, Dashboard, Kind, Link, Panel, Unit

SHARES = (Column("share_before", "Before", Unit.SHARE), Column("share_now", "Now", Unit.SHARE))

SCORE = Panel(
    title="Drift against its threshold",
    explanation="How far routing is from its baseline, over the most that the model's own noise explains.",
    query="panels/drift/score",
    kind=Kind.SERIES,
    unit=Unit.RATIO,
    dashed="threshold",
    empty=NO_DRIFT,
    width=24,
)
LAYERS = Panel(
    title="Drift by layer",
    explanation="Each layer's highest score in each step.",
    query="panels/drift/layers",
    kind=Kind.TIME_HEATMAP,
    axes=("Time", "Layer"),
    link=Link("drift", {"layer": "y"}),
    empty=NO_DRIFT,
    width=24,
    height=10,
)
MOVED = Panel(
    title="Experts that moved",
    explanation="Since the routing alert began, or else in the range's last quarter, against before.",
    query="panels/drift/moved",
    kind=Kind.TABLE,
    columns=(
        Column("layer", "Layer", Unit.ID),
        Column("expert", "Expert", Unit.ID),
        *SHARES,
        Column("factor", "Change", Unit.RATIO),
        Column("since", "Now is from", Unit.TIME),  # which need not be when it moved
    ),
    link=Link("hot", {"layer": "layer"}),
    empty=NO_COMPARISON,
    width=14,
)
TENANTS = Panel(
    title="Tenants behind it",
    explanation="Parts sum to about 100%; a negative one pulled the other way. Noise unless drift is high.",
    query="panels/drift/tenants",
    kind=Kind.TABLE,
    columns=(
        Column("sender", "Tenant"),
        Column("caused", "Of the move", Unit.SHARE),
        Column("traffic_before", "Traffic before", Unit.SHARE),
        Column("traffic_now", "Now", Unit.SHARE),
    ),
    link=Link("hot", {"tenant": "sender"}),
    empty="No traffic in this range names a tenant.",
    width=10,
)
CHANGE = Panel(
    title="Change by layer and expert",
    explanation="Each expert's share of its layer now, less its share before.",
    query="panels/drift/change",
    kind=Kind.HEATMAP,
    unit=Unit.SHARE,
    axes=("Expert", "Layer"),
    midpoint=0,
    columns=SHARES,
    link=Link("hot", {"layer": "y"}),
    empty=NO_COMPARISON,
    width=24,
    height=12,
)
REQUESTS = Panel(
    title="Requests behind it",
    explanation="Large sampled requests of the last 5 minutes: 0 routes as before, 1 as all traffic now.",
    query="panels/drift/requests",
    kind=Kind.TABLE,
    columns=(
        Column("request", "Request"),
        Column("sender", "Tenant"),
        Column("lean", "Along the move", Unit.NUMBER),
        Column("picks", "Picks", Unit.COUNT),
        Column("seen", "Minute", Unit.TIME),
    ),
    link=Link("drift", {"request": "request"}),
    empty=NO_REQUESTS,
)
REQUEST = Panel(
    title="The request below",
    explanation="The one you chose, or else the latest that was sampled.",
    query="panels/drift/request",
    kind=Kind.TABLE,
    columns=(
        Column("request", "Request"),
        Column("sender", "Tenant"),
        Column("served_by", "Replica"),
        Column("stage", "Phase"),
        Column("tokens", "Tokens", Unit.COUNT),
        Column("seen", "Last seen", Unit.TIME),
    ),
    link=Link("drift", {"request": "request"}),
    empty=NO_REQUESTS,
)
PATH = Panel(
    title="One request's path",
    explanation="The experts that its tokens went to, layer by layer.",
    query="panels/drift/path",
    kind=Kind.HEATMAP,
    unit=Unit.COUNT,
    axes=("Expert", "Layer"),
    empty=NO_REQUESTS,
    width=24,
    height=12,
)

DASHBOARD = Dashboard(
    id="drift",
    title="Drift",
    explanation="What changed in the routing, since when, and who changed it?",
    position=30,
    panels=(SCORE, MOVED, TENANTS, LAYERS, CHANGE, REQUESTS, REQUEST, PATH),
)
