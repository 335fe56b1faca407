"""The committed JSON is current, and is what Grafana's own models describe."""

import copy
import json
import re
import subprocess
import sys
import typing
from enum import Enum
from importlib import import_module
from itertools import combinations
from types import UnionType

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard, FieldConfig

from grafana import COMMITTED, FOLDER, queries
from moescope_dashboards import catalogue
from moescope_dashboards.grafana.panels import SAFE_PALETTE

register_default_plugins()
each_dashboard = pytest.mark.parametrize("dashboard", COMMITTED.values(), ids=COMMITTED)


def test_the_committed_files_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "moescope_dashboards.grafana", tmp_path], check=True)
    fresh, committed = (
        {file.name: file.read_bytes() for file in each.iterdir()} for each in (tmp_path, FOLDER)
    )
    stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    assert not stale, "Run `make grafana`, and delete the file of any dashboard that is gone."


def fits(value, hint):
    """Whether a value that the SDK has parsed is of the type that its model declares."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(fits(each, arguments[-1]) for each in items)
    if issubclass(hint, Enum):
        return value in [each.value for each in hint]
    if hasattr(hint, "from_json"):
        value = hint.from_json(value) if isinstance(value, dict) else value  # it leaves some lists unparsed
        return isinstance(value, hint) and all(
            fits(getattr(value, name), each) for name, each in typing.get_type_hints(hint).items()
        )
    return isinstance(value, (int, float) if hint is float else hint)


def is_within(ours, theirs):
    """The SDK drops the keys that it does not know, and adds defaults."""
    if isinstance(ours, dict):
        return isinstance(theirs, dict) and all(
            is_within(each, theirs.get(key)) for key, each in ours.items()
        )
    if isinstance(ours, list):
        return isinstance(theirs, list) and len(ours) == len(theirs) and all(map(is_within, ours, theirs))
    return ours == theirs


def check(model, data):
    parsed = model.from_json(copy.deepcopy(data))
    assert is_within(data, json.loads(JSONEncoder().encode(parsed))), f"{model} lacks a key of {data}"
    assert fits(parsed, model), f"{model} has another type for a value of {data}"


def check_dashboard(dashboard):
    dashboard = json.loads(
        json.dumps(dashboard).replace(SAFE_PALETTE, "palette-classic")
    )  # newer than the SDK
    check(Dashboard, dashboard)
    for panel in dashboard["panels"]:
        models = import_module(f"grafana_foundation_sdk.models.{panel['type']}")
        check(models.Options, panel["options"])
        fields = panel["fieldConfig"]
        settings = [each for override in fields["overrides"] for each in override["properties"]]
        custom = fields["defaults"].get("custom", {}).items()
        for name, value in [(each["id"], each["value"]) for each in settings] + [
            (f"custom.{k}", v) for k, v in custom
        ]:
            model = models.FieldConfig if name.startswith("custom.") else FieldConfig
            check(model, {name.removeprefix("custom."): value})


@each_dashboard
def test_it_is_valid_against_grafanas_models(dashboard):
    check_dashboard(dashboard)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"graphMode"', '"graphmode"'),
        ('"placement": "bottom"', '"placement": "under"'),
        ('"lineWidth": 2', '"lineWidth": "2"'),
        ('"id": "noValue"', '"id": "novalue"'),
        ('"includeAll"', '"include_all"'),
    ],
)
def test_that_check_finds_mistakes(right, wrong):
    text = json.dumps(COMMITTED["overview"])
    assert right in text
    with pytest.raises(AssertionError):
        check_dashboard(json.loads(text.replace(right, wrong)))


@each_dashboard
def test_panels_are_explained_and_do_not_overlap(dashboard):
    for panel in dashboard["panels"]:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["noValue"]
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    assert all(box["x"] + box["w"] <= 24 for box in boxes)
    for a, b in combinations(boxes, 2):
        assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in ("xw", "yh"))


@each_dashboard
def test_links_lead_to_dashboards_and_variables_that_exist(dashboard):
    variables = {each["uid"]: {v["name"] for v in each["templating"]["list"]} for each in COMMITTED.values()}
    assert len(dashboard["uid"]) <= 40
    assert {link["url"] for link in dashboard["links"]} == {
        f"/d/{uid}" for uid in variables if uid != dashboard["uid"]
    }
    for uid, parameters in re.findall(r'"url": "/d/([\w-]+)\?(.*?)"', json.dumps(dashboard["panels"])):
        carried = set(re.findall(r"\$\{(\w+):queryparam\}", parameters))
        assert carried <= variables[dashboard["uid"]]
        assert set(re.findall(r"var-(\w+)=", parameters)) <= variables[uid]


@pytest.mark.parametrize("name", COMMITTED)
def test_a_click_sets_all_that_the_catalogue_says(name):
    for panel, built in zip(catalogue.dashboards()[name].panels, COMMITTED[name]["panels"], strict=True):
        text = json.dumps(built["fieldConfig"])
        is_set = set(re.findall(r"&var-(\w+)=", text)) | ({"view"} if "/d/moescope-${" in text else set())
        assert is_set == set(panel.link.sets if panel.link else ())


@each_dashboard
def test_a_variable_depends_only_on_those_before_it(dashboard):
    names = [each["name"] for each in dashboard["templating"]["list"]]
    for kind, holder, sql in queries(dashboard):
        known = names[: names.index(holder["name"])] if kind == "variable" else names
        assert set(re.findall(r"\$\{(\w+)", sql)) <= set(known)
