"""Where a click on a panel leads."""

from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DashboardLinkType

from moescope_dashboards import catalogue
from moescope_dashboards.catalogue.filters import filters_of
from moescope_dashboards.catalogue.types import Dashboard, Kind, Link, Panel
from moescope_dashboards.grafana.queries import escaped_columns


def uid(dashboard_id: str) -> str:
    return f"moescope-{dashboard_id}"


def tab(target: Dashboard) -> DashboardLink:
    link = _link(target.title, f"/d/{uid(target.id)}")
    return link.tooltip(target.explanation).include_vars(True).keep_time(True)


def drill_down(dashboard: Dashboard, panel: Panel, link: Link) -> DashboardLink:
    """A dashboard ignores the variables that it lacks."""
    columns = link.sets | escaped_columns(panel)
    values = {name: _clicked(panel.kind, column) for name, column in columns.items()}
    clicked = {name: f"${{{value}:percentencode}}" for name, value in values.items() if value}
    view = clicked.pop("view", None)
    kept = [f"${{{each.name}:queryparam}}" for each in filters_of(dashboard) if each.name not in clicked]
    parameters = ["${__url_time_range}", *kept, *(f"var-{name}={value}" for name, value in clicked.items())]
    title = "Look closer" if view else f"Open {catalogue.dashboards()[link.dashboard].title}"
    return _link(title, f"/d/{uid(view or link.dashboard)}?{'&'.join(parameters)}")


def _clicked(kind: Kind, column: str) -> str | None:
    """Grafana's name for that column of the clicked row. Charts keep only the columns that they draw."""
    if kind == Kind.SERIES:
        return {"series": "__field.labels.series"}.get(column)
    if kind in (Kind.HEATMAP, Kind.TIME_HEATMAP):
        return {"y": "__field.name", "x": "__data.fields.0.numeric"}.get(column)
    return f"__data.fields.{column}"


def _link(title: str, url: str) -> DashboardLink:
    return DashboardLink(title).type(DashboardLinkType.LINK).icon("dashboard").url(url)
