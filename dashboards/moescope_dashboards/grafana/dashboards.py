"""Whole dashboards: their panels, variables, annotations and links."""

import json
from typing import Any

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    GridPos,
    VariableOption,
    VariableRefresh,
)

from moescope_dashboards import catalogue
from moescope_dashboards.catalogue.filters import ANNOTATIONS, filters_of
from moescope_dashboards.catalogue.types import Dashboard, Filter
from moescope_dashboards.grafana.links import tab, uid
from moescope_dashboards.grafana.panels import SAFE_PALETTE, chart
from moescope_dashboards.grafana.queries import ALL_VALUE, DATA_SOURCE, annotation_query, variable_query

COLUMNS = 24


def dashboards(grafana_major: int = 13) -> dict[str, dict[str, Any]]:
    """The JSON of each, by its id in the catalogue."""
    text = JSONEncoder().encode(
        {name: _dashboard(each).build() for name, each in catalogue.dashboards().items()}
    )
    if grafana_major < 13:  # it would give every series the same colour
        text = text.replace(SAFE_PALETTE, "palette-classic")
    return dict(json.loads(text))


def _dashboard(dashboard: Dashboard) -> build.Dashboard:
    built = build.Dashboard(dashboard.title).uid(uid(dashboard.id)).description(dashboard.explanation)
    built.tags(["moescope"]).time("now-1h", "now").refresh("30s").tooltip(DashboardCursorSync.CROSSHAIR)
    built.readonly()  # an upgrade would overwrite any edit
    built.links([tab(each) for each in catalogue.dashboards().values() if each != dashboard])

    variables: list[str] = []
    for each in filters_of(dashboard):
        built.with_variable(_variable(each, variables))
        variables.append(each.name)
    for annotation in ANNOTATIONS:
        query = build.AnnotationQuery().name(annotation.title).icon_color(annotation.colour).enable(True)
        built.annotation(query.datasource(DATA_SOURCE).target(annotation_query(annotation, variables)))

    x = y = bottom = 0
    for number, panel in enumerate(dashboard.panels, 1):
        if x + panel.width > COLUMNS:
            x, y = 0, bottom
        built.with_panel(
            chart(dashboard, panel).id(number).grid_pos(GridPos(panel.height, panel.width, x, y))
        )
        x, bottom = x + panel.width, max(bottom, y + panel.height)
    return built


def _variable(of: Filter, earlier: list[str]) -> build.TextBoxVariable | build.QueryVariable:
    if of.is_typed:  # a list would drop any value that its query does not return
        return build.TextBoxVariable(of.name).label(of.title).default_value("")
    variable = build.QueryVariable(of.name).label(of.title).datasource(DATA_SOURCE)
    variable.query(variable_query(of, earlier)).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    if of.is_multiple:
        variable.multi(True).include_all(True).all_value(ALL_VALUE)
        variable.current(VariableOption(text=["All"], value=["$__all"]))
    return variable
