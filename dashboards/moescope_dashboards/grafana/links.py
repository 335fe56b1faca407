"""Where a click on a panel leads."""

from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DashboardLinkType

from moescope_dashboards import catalogue
from moescope_dashboards.catalogue.filters import filters_of
from moescope_dashboards.catalogue.types import Dashboard, Kind, Link, Panel


def uid(dashboard: Dashboard) -> str:
    return f"moescope-{dashboard.id}"


def tab(target: Dashboard) -> DashboardLink:
    link = _link(target.title, f"/d/{uid(target)}")
    return link.tooltip(target.explanation).include_vars(True).keep_time(True)


def drill_down(dashboard: Dashboard, panel: Panel, link: Link) -> DashboardLink:
    target = catalogue.dashboards()[link.dashboard]
    parameters = ["${__url_time_range}"]
    for each in filters_of(target):
        if each.name in link.sets and (value := _clicked(panel.kind, link.sets[each.name])):
            parameters.append(f"var-{each.name}=${{{value}:percentencode}}")
        elif each in filters_of(dashboard):
            parameters.append(f"${{{each.name}:queryparam}}")
    return _link(f"Open {target.title}", f"/d/{uid(target)}?{'&'.join(parameters)}")


def _clicked(kind: Kind, column: str) -> str | None:
    """Grafana's name for that column of the clicked row. Charts keep only the columns that they draw."""
    if kind == Kind.SERIES:
        return {"series": "__field.labels.series"}.get(column)
    if kind in (Kind.HEATMAP, Kind.TIME_HEATMAP):
        return {"y": "__field.name", "x": "__data.fields.0.numeric"}.get(column)
    return f"__data.fields.{column}"


def _link(title: str, url: str) -> DashboardLink:
    return DashboardLink(title).type(DashboardLinkType.LINK).icon("dashboard").url(url)
