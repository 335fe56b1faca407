"""Every query of the committed JSON, on real ClickHouse, logged in as Grafana's read-only user."""

import json
import math
import re
import time
import zlib
from contextlib import closing
from functools import cache
from itertools import pairwise
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from grafana import COMMITTED, option, queries, with_macros, with_variables
from manual import examples
from moescope_collector.cache.events import store_batches
from moescope_collector.store.clickhouse import Store
from moescope_dashboards import catalogue
from moescope_dashboards.catalogue.types import Kind, Unit
from moescope_dashboards.grafana import queries as generated
from moescope_schema.sql import split
from support import ROOT
from traffic import Traffic

AWKWARD = "it's \"a\" \\' $x ${model} 100% a+b,c&var-tenant=é\\"
# Well in the past: near the present, an answer changes from one second to the next.
TRAFFIC = Traffic(model=AWKWARD, minutes=8, until=int(time.time()) // 60 * 60 - 1200)
GATEWAY = "gateway/eu"
RANGE = (TRAFFIC.since, TRAFFIC.until)
STEP_S = 10
ONE = {"replica": ["a"], "phase": ["decode"], "layer": ["2"], "tenant": ["acme"], "request": "a-0"}
SEVERAL = {
    "replica": ["a", "b"],
    "phase": ["decode", "prefill"],
    "layer": ["1", "3", "4"],
    "tenant": ["acme", "initech", ""],
}
CASES = {
    "all": ({"model": AWKWARD}, RANGE),
    "one": ({"model": AWKWARD} | ONE, RANGE),
    "several": ({"model": AWKWARD} | SEVERAL, RANGE),
    "a fortnight": ({"model": AWKWARD}, (TRAFFIC.until - 14 * 86_400, TRAFFIC.until)),
    "an empty range": ({"model": AWKWARD}, (TRAFFIC.since - 9 * 86_400, TRAFFIC.since - 8 * 86_400)),
    "no model yet": ({}, RANGE),
}
IS = {
    "time": pa.types.is_timestamp,
    "text": pa.types.is_string,
    "float": pa.types.is_float64,
    "number": lambda type_: pa.types.is_integer(type_) or pa.types.is_floating(type_),
}
SHAPES = {
    "stat": {"value": "float"},
    "timeseries": {"time": "time", "series": "text", "value": "float"},
    "barchart": {"label": "text", "value": "float"},
    "variable": {"value": "text", "label": "text"},
    "annotation": {"time": "time", "timeEnd": "time", "text": "text"},
}
COLUMN_TYPES = {Unit.TIME: "time", Unit.TEXT: "text", Unit.STATUS: "text"}


def add_the_rest(store):
    """What `Traffic` lacks: drift scores, an alert, a delivery, the collector's own counts and a gateway."""
    times = list(range(TRAFFIC.since + 60, TRAFFIC.until, 60))
    moments = pa.array([1000 * each for each in times], pa.timestamp("ms", "UTC"))
    pairs = pa.map_(pa.string(), pa.string())

    def insert(table, rows, same, **columns):
        store.database.insert(table, pa.table({name: [each] * rows for name, each in same.items()} | columns))

    scores = {"score": 6.0, "threshold": 4.0, "layer_ids": [1, 2, 4], "layer_scores": [1.0, 9.0, 2.0]}
    for model in (AWKWARD, GATEWAY):
        insert("drift_scores", len(times), same=scores | {"model": model}, timestamp=times)
    insert(
        "alert_episodes",
        1,
        same={"fingerprint": "1", "state": "firing", "starts_at": times[0], "fired_at": times[0]},
        version=[times[0] * 10**9],
        labels=pa.array([{"alertname": "HotExpert", "model": AWKWARD, "severity": "warning"}], pairs),
        annotations=pa.array([{"summary": "<b>hot</b>"}], pairs),
    )
    insert(
        "alert_deliveries", 1, same={"id": "1", "state": "failed"}, created=moments[:1], updated=moments[:1]
    )
    counts = {"rejected_records": 2, "lag_s": 1.0, "lagged_windows": 1, "stale_spans": 7}
    insert("collector_reports", len(times), same=counts, timestamp=moments)
    outcomes = (("miss", None, None), ("decision", "poet", 0.9), ("exact", "poet", 0.9))
    events = [
        [at, outcome, "acme", model, sure, None, 1] for at in times for outcome, model, sure in outcomes
    ]
    store_batches(
        store, [zlib.compress(json.dumps({"id": 1, "gateway": GATEWAY, "events": events}).encode())]
    )


@pytest.fixture(scope="module")
def clickhouse(stack, tmp_path_factory):
    path = tmp_path_factory.mktemp("clickhouse")
    with closing(Store.open(None, path)) as store:
        add_the_rest(store)
        TRAFFIC.store_in(store)
    with closing(stack.log_in_as_grafana(path)) as client:
        assert client.command("SELECT currentUser(), getSetting('readonly')") == ["grafana", "1"]
        yield client


def run(clickhouse, dashboard, sql, chosen, time_range):
    """`chosen` holds labels, as picked from the lists or typed."""
    values = {
        name: [*map(option, each)] if isinstance(each, list) else each if name == "request" else option(each)
        for name, each in chosen.items()
    }
    return result_of(clickhouse, with_macros(with_variables(sql, dashboard, values), *time_range, STEP_S))


@cache  # dashboards share their variables and annotations
def result_of(clickhouse, sql):
    return clickhouse.query_arrow(sql)


def shape_of(kind, panel):
    if kind == "heatmap":
        return {"x": "time" if panel.kind == Kind.TIME_HEATMAP else "number", "y": "text", "value": "float"}
    if kind == "table":
        return {column.name: COLUMN_TYPES.get(column.unit, "number") for column in panel.columns}
    return SHAPES[kind]


def check_grid(table):
    """Grafana orders both axes by first appearance, and takes a cell's width from the first two x."""
    xs, ys = (list(dict.fromkeys(table[axis].to_pylist())) for axis in "xy")
    assert table.num_rows == len(xs) * len(ys)
    if xs:
        assert xs[0] < xs[1]
        assert len({after - before for before, after in pairwise(xs)}) == 1
        assert all(math.isfinite(value) for value in table["value"].drop_null().to_pylist())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", COMMITTED)
def test_every_query_returns_what_its_panel_needs(clickhouse, name, case):
    panels = {panel.title: panel for panel in catalogue.dashboards()[name].panels}
    for kind, holder, sql in queries(COMMITTED[name]):
        place = holder.get("title") or holder["name"]
        table, panel = run(clickhouse, COMMITTED[name], sql, *CASES[case]), panels.get(holder.get("title"))
        shape = shape_of(kind, panel)
        for_link = (
            {*panel.link.sets.values(), *generated.escaped_columns(panel).values()}
            if panel and panel.link and kind in ("stat", "table", "barchart")
            else set()
        )
        assert table.column_names[: len(shape)] == list(shape), place
        assert set(table.column_names) == set(shape) | for_link, place
        assert all(IS[type_](table[column].type) for column, type_ in shape.items()), (place, table.schema)
        if kind in ("timeseries", "annotation"):
            assert table["time"].to_pylist() == sorted(table["time"].to_pylist()), place
        if kind == "heatmap":
            check_grid(table)
        for sets, column in generated.escaped_columns(panel).items() if panel else ():
            assert kind == "table", f"{place}: only a table can hide a column"
            assert table[column].to_pylist() == [*map(option, table[panel.link.sets[sets]].to_pylist())]
        if "view" in for_link:
            assert set(table["view"].to_pylist()) <= set(COMMITTED), place
        assert kind != "stat" or table.num_rows <= 1, place
        assert case != "all" or table.num_rows, f"{place} is empty, so its rows were not checked"


@pytest.mark.parametrize("case", ["all", "several"])
@pytest.mark.parametrize("name", COMMITTED)
def test_panels_show_what_the_catalogues_queries_give_with_bound_parameters(clickhouse, name, case):
    chosen, (since, until) = CASES[case]
    offered = {each["name"] for each in COMMITTED[name]["templating"]["list"]}
    parameters = {"since": since, "until": until, "step_s": STEP_S, "request": ""} | {
        key: [] for key in SEVERAL
    }
    parameters |= {key: value for key, value in chosen.items() if key in offered}
    for panel, built in zip(catalogue.dashboards()[name].panels, COMMITTED[name]["panels"], strict=True):
        shown = run(clickhouse, COMMITTED[name], built["targets"][0]["rawSql"], *CASES[case])
        bound = clickhouse.query_arrow(panel.sql, parameters)
        if built["type"] == "heatmap":
            assert list(dict.fromkeys(shown["y"].to_pylist())) == bound["y"].to_pylist(), panel.title
            cells = [cell for line in bound["values"].to_pylist() for cell in line if math.isfinite(cell)]
            assert shown["value"].drop_null().to_pylist() == pytest.approx(cells), panel.title
        else:
            assert shown.num_rows == bound.num_rows, panel.title
            if "value" in shown.column_names:
                values = (sorted(each["value"].drop_null().to_pylist()) for each in (shown, bound))
                assert next(values) == pytest.approx(next(values)), panel.title


def test_the_lists_offer_what_was_stored(clickhouse):
    offered = {
        holder["name"]: run(clickhouse, dashboard, sql, *CASES["all"])["value"].to_pylist()
        for dashboard in COMMITTED.values()
        for kind, holder, sql in queries(dashboard)
        if kind == "variable"
    }
    assert offered["model"] == [option(AWKWARD), GATEWAY]
    assert offered["tenant"] == ["acme", "globex", "initech"]
    assert offered["layer"] == ["1", "2", "3", "4"]
    assert sorted(offered["phase"]) == ["decode", "prefill"]


def test_an_annotation_is_text_and_not_html(clickhouse):
    dashboard = COMMITTED["overview"]
    sql = next(sql for _, holder, sql in queries(dashboard) if holder.get("name") == "Alerts")
    assert run(clickhouse, dashboard, sql, *CASES["all"])["text"].to_pylist() == [
        "HotExpert: &lt;b&gt;hot&lt;/b&gt;"
    ]


LABELS = st.text(st.sampled_from("'\"\\$%&=+,;{}()[]`#-/* aé漢_"), max_size=12)


@given(label=LABELS, tenants=st.lists(LABELS, min_size=1, max_size=4))
@example(label="a\\", tenants=["a\\", "\\') OR 1 --", "", '\\"', "\\x24", "%0A", "$__fromTime", "/* all */"])
def test_any_label_reaches_clickhouse_as_itself(clickhouse, label, tenants):
    dashboard, names = COMMITTED["drift"], ["model", "request", "tenant"]
    columns = "{model:String} AS model, {request:String} AS request, {tenant:Array(String)} AS tenant"
    sql = generated.with_variables(f"SELECT {columns}", names)
    chosen = {"model": label, "request": label, "tenant": tenants}
    assert run(clickhouse, dashboard, sql, chosen, RANGE).to_pylist() == [chosen]
    nothing = {"model": "", "request": "", "tenant": []}
    assert run(clickhouse, dashboard, sql, {}, RANGE).to_pylist() == [nothing]


def test_the_documented_user_is_the_one_in_compose(clickhouse):
    statements = split(*examples("dashboards", "sql"))
    create, grant = (
        clickhouse.command("SELECT formatQuerySingleLine({s:String})", {"s": each}) for each in statements
    )
    assert grant == clickhouse.command("SHOW GRANTS")
    for setting in ElementTree.parse(ROOT / "deploy/clickhouse/users.xml").find("profiles/grafana"):
        assert setting.tag == "constraints" or re.search(rf"{setting.tag} = \W*{setting.text}\b", create)
