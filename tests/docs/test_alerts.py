"""The examples of docs/alerts.md and docs/runbooks.md."""

import json
import re
import time

import numpy as np
import pytest

from manual import example, examples, page, shell
from moescope_collector.alerts.settings import SEVERITIES, THRESHOLDS
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.settings import load_settings
from moescope_schema.window import Bucket
from simulated_fleet import CODE, PROSE, engine_window
from support import Collector, wait_until


@pytest.fixture(scope="module")
def drifted(tmp_path_factory):
    """Two replicas, whose routing changed with a deploy a minute ago. Yesterday they ran briefly."""
    random, now_s = np.random.default_rng(0), time.time()
    windows = [
        engine_window(
            "deepseek-v3",
            {Bucket("decode", "acme"): (CODE if ago < 6 else PROSE, 20_000)},
            now_s - 10 * ago,
            random,
            replica=replica,
            revision="v2" if ago < 6 else "v1",
            state="closed" if ago == 8700 else "recording",
        )
        for ago in [*range(8705, 8699, -1), *range(100, -1, -1)]
        for replica in ("east-1", "east-2")
    ]
    with Collector(tmp_path_factory.mktemp("drifted")) as collector:
        collector.send(*windows)
        wait_until(lambda: collector.rows("SELECT 1 FROM moe_alerts WHERE state = 'firing'"), 120)
        yield collector


def save_windows(file, *kinds):
    random = np.random.default_rng(0)
    np.savez(file, counts=[random.multinomial(20_000, shares) for shares in kinds for _ in range(20)])


def test_every_rule_and_threshold_is_listed_with_its_default():
    text = page("alerts")
    assert dict(re.findall(r"^\| `(\w+)` \|.*\| (warning|critical) \|$", text, re.MULTILINE)) == SEVERITIES
    assert [name for name in THRESHOLDS if f"| `{name}` | {getattr(Thresholds, name):g} |" not in text] == []


def test_alerts_shows_what_fires(drifted, tmp_path):
    assert "acme explains" in shell(
        example("alerts", "sh", "moescope alerts"), drifted.data, tmp_path, COLUMNS="300"
    )


def test_the_settings_load_and_their_rule_finds_the_tenant(drifted, tmp_path):
    (file := tmp_path / "moescope.toml").write_text("\n".join(examples("alerts", "toml")))
    settings = load_settings(file).alerts
    assert (settings.severity("HotExpert"), settings.severity("SlowRank")) == ("critical", None)
    assert settings.mutes(
        {"alertname": "HotExpert", "model": "deepseek-v3"}, settings.silences[0].since.timestamp()
    )
    assert settings.baseline("deepseek-v3")
    [rule] = settings.sql_rules
    wait_until(
        lambda: drifted.rows(rule.sql) == [{"model": "deepseek-v3", "tenant": "acme", "value": 1}], 120
    )


def test_the_backtests_find_the_drift(drifted, tmp_path):
    save_windows(tmp_path / "routing.npz", PROSE, CODE)
    (tmp_path / "new.toml").write_text(example("alerts", "toml", "[alerts.thresholds]"))
    *stored, from_file = (
        shell(line, drifted.data, tmp_path) for line in example("alerts", "sh", "backtest").splitlines()
    )
    assert ["RoutingDrift" in output for output in stored] == [True, True]
    [entry] = json.loads(from_file)
    assert (entry["rule"], entry["window"]) == ("RoutingDrift", 22)
    assert {key for key in entry if f"`{key}`" not in page("alerts")} == set()


def test_the_comparisons_tell_a_change_from_none(drifted, tmp_path):
    save_windows(tmp_path / "before.npz", PROSE)
    save_windows(tmp_path / "now.npz", CODE)
    lines = example("alerts", "sh", "moescope compare").splitlines()
    outputs = [shell(line, drifted.data, tmp_path) for line in lines]
    assert ["no more than noise" in output for output in outputs] == [False, False, True, False, False]


@pytest.mark.parametrize("query", examples("alerts", "sql") + examples("runbooks", "sql"), ids=lambda _: "")
def test_a_query_finds_rows(drifted, query):
    assert drifted.rows(query)


def test_the_collector_serves_a_runbook_for_each_rule(drifted):
    anchors = re.findall('<h2 id="(.*?)"', drifted.http.get("/runbooks").text)
    assert anchors == [*(rule.lower() for rule in SEVERITIES), "your-own-rules"]
