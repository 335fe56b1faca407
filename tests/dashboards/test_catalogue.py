"""Every entry of the catalogue keeps the contract that the page and Grafana rely on."""

import numpy as np
import pyarrow as pa
import pytest

from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.filters import ANNOTATIONS, FILTERS, describe
from moescope_dashboards.catalogue.types import PARAMETER, Kind

PANELS = {panel.query: panel for dashboard in dashboards().values() for panel in dashboard.panels}
QUERIES = [*FILTERS, *ANNOTATIONS, *PANELS.values()]
TYPES = dict.fromkeys(("since", "until", "step_s"), "UInt32") | {
    each.name: "Array(String)" if each.is_multiple else "String" for each in FILTERS
}
LEADING = {
    Kind.STAT: ["value"],
    Kind.SERIES: ["time", "series", "value"],
    Kind.BARS: ["label", "value"],
    Kind.TABLE: [],
    Kind.HEATMAP: ["y", "x", "values"],
    Kind.TIME_HEATMAP: ["y", "x", "values"],
}


def test_dashboards_are_in_order_and_their_rows_are_full():
    assert list(dashboards())[:5] == ["overview", "hot", "drift", "gpus", "health"]
    for dashboard in dashboards().values():
        assert len({panel.id for panel in dashboard.panels}) == len(dashboard.panels)
        assert sum(panel.width for panel in dashboard.panels) % 24 == 0, dashboard.id


def test_queries_take_only_the_fixed_parameters():
    for query in QUERIES:
        assert set(PARAMETER.findall(query.sql)) <= TYPES.items(), query.query
        assert not [word for word in ("$", "SETTINGS", "/*") if word in query.sql], query.query


def test_a_panel_says_which_filters_it_ignores():
    overview = dashboards()["overview"]
    described = {panel.id: describe(overview, panel) for panel in overview.panels}
    assert described["balance"].endswith("Not filtered by phase, tenant.")
    assert described["score"].endswith("Not filtered by replica, layer, tenant.")
    assert "Not filtered" not in described["moved"]


@pytest.mark.parametrize("panel", PANELS.values(), ids=PANELS)
def test_a_panel_returns_the_columns_of_its_kind(read, panel):
    table = read(panel.query)
    columns = LEADING[panel.kind] + [column.name for column in panel.columns]
    assert table.column_names[: len(columns)] == columns
    if "value" in columns:
        assert pa.types.is_float64(table["value"].type)
    if "values" in columns:
        for line in table.to_pylist():
            assert line["x"] == table["x"][0].as_py()
            assert {len(line[name]) for name in columns[1:]} == {len(line["x"])}
    if panel.link:
        assert panel.link.dashboard in dashboards()
        assert set(panel.link.sets) <= {*TYPES, "view"}
        assert set(panel.link.sets.values()) <= set(table.column_names)


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.query)
def test_the_collector_and_grafana_get_the_same_rows(store, read, everything, query):
    chosen = {"since": everything["since"] + 25, "step_s": 1, "tenant": ["initech"]}
    as_written = store.database.read(query.query, **everything | chosen)
    np.testing.assert_equal(read(query.query, **chosen).to_pylist(), as_written.to_pylist())


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.query)
def test_an_empty_range_has_no_rows_and_any_range_is_answered(read, ask, query):
    rows = ask(query.query, since=0, until=0)
    assert [row[1] for row in rows] == ["unknown"] * 3 if "verdict" in query.query else not rows
    assert read(query.query, since=0, until=2**32 - 1, step_s=2**32 - 1, layer=["x", "2"]).column_names
