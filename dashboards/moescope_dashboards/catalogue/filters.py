"""What narrows the panels, and what is marked on those that show time."""

from moescope_dashboards.catalogue.types import Annotation, Dashboard, Filter, Panel

FILTERS = (
    Filter(name="model", title="Model", query="panels/filters/model", is_multiple=False),
    Filter(name="replica", title="Replica", query="panels/filters/replica"),
    Filter(name="phase", title="Phase", query="panels/filters/phase"),
    Filter(name="layer", title="Layer", query="panels/filters/layer"),
    Filter(name="tenant", title="Tenant", query="panels/filters/tenant"),
    Filter(name="request", title="Request", query="panels/filters/request", is_multiple=False, is_typed=True),
)

ANNOTATIONS = (
    Annotation(id="alerts", title="Alerts", query="panels/annotations/alerts", colour="#d55e00"),
    Annotation(id="deploys", title="Deploys", query="panels/annotations/deploys", colour="#0072b2"),
    Annotation(id="placements", title="Placements", query="panels/annotations/placements", colour="#009e73"),
)


def filters_of(dashboard: Dashboard) -> tuple[Filter, ...]:
    """Those that narrow at least one of its panels."""
    return tuple(each for each in FILTERS if any(each.name in panel.parameters for panel in dashboard.panels))


def ignored_filters(dashboard: Dashboard, panel: Panel) -> tuple[Filter, ...]:
    """The dashboard's filters that this panel cannot honour, which it has to say."""
    return tuple(
        each for each in filters_of(dashboard) if each.name not in panel.parameters and not each.is_typed
    )


def describe(dashboard: Dashboard, panel: Panel) -> str:
    """The panel's explanation, and the filters that do not apply to it."""
    names = [each.name for each in ignored_filters(dashboard, panel)]
    return f"{panel.explanation} Not filtered by {', '.join(names)}." if names else panel.explanation
