"""Alerts as users meet them: the config file, the commands, a running collector, and several."""

import json
import re
import time
from contextlib import closing

import numpy as np
import pytest

from inbox import Inbox
from moescope_collector.alerts.live import lease, store_down
from moescope_collector.errors import UserError
from moescope_collector.settings import load_settings
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Bucket
from simulated_fleet import CODE, PROSE, STEADY, engine_window
from support import Collector, moescope, only_message, wait_until

SILENCE = "[[alerts.silences]]\nuntil = 2099-01-01T00:00:00Z\n"
RULE = '[[alerts.sql_rules]]\nname = "Mine"\nsql = "SELECT 1"\n'


def config(tmp_path, text):
    (file := tmp_path / "config.toml").write_text(text)
    return file


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[alerts]\nsilence = []", "alerts: 'silence' is not a setting. Did you mean silences?"),
        (
            "[alerts.rules.HotExperts]",
            "alerts.rules: 'HotExperts' is not a built-in rule. Did you mean HotExpert?",
        ),
        ("[alerts.rules.HotExpert]\nenable = false", "alerts.rules.HotExpert: 'enable' is not a setting"),
        ('[alerts.rules.HotExpert]\nseverity = "page"', "alerts.rules.HotExpert.severity: Input should be"),
        ("[alerts.thresholds]\nhot_ration = 5", "Did you mean hot_ratio?"),
        (
            "[alerts.thresholds]\nhot_ratio = true",
            "alerts.thresholds.hot_ratio: Input should be a valid number",
        ),
        ("[alerts.thresholds]\ndrift_bits = nan", "alerts.thresholds.drift_bits"),
        ("[alerts.thresholds]\ndrop_share = 5", "drop_share is a share"),
        (
            '[alerts]\nexternal_url = "moescope.example.com"',
            "alerts.external_url: the address must look like",
        ),
        ('[alerts]\nexternal_url = "https://me:secret@example.com"', "no password"),
        ('[[alerts.silences]]\nmatch = {model = "m"}', "alerts.silences.0.until: Field required"),
        (
            '[[alerts.silences]]\nmatch = {model = "m"}\nuntil = 3600',
            "alerts.silences.0.until: it must be a time",
        ),
        (SILENCE + 'match = {model = "m"}\nsince = "20270131"', "since: it must be a time"),
        (SILENCE + "match = {}", "alerts.silences.0.match"),
        (SILENCE + 'match = {modle = "m"}', "silences.0.match. Did you mean model?"),
        (SILENCE + 'match = {alertname = "RoutingDrit"}', "Did you mean RoutingDrift?"),
        (SILENCE + 'match = {model = "m"}\nsince = 2100-01-01', "`since` must be before `until`"),
        (RULE, "alerts.sql_rules.0: give either `above` or `below`"),
        (RULE + 'above = 1\nevery = "often"', "alerts.sql_rules.0.every"),
        ((RULE + "above = 1\n") * 2, "sql_rules has 'Mine' twice"),
        (
            RULE.replace("Mine", "HotExpert") + "above = 1",
            "alerts.sql_rules.0.name: HotExpert is a built-in rule",
        ),
    ],
)
def test_a_mistake_in_the_config_file_is_named(tmp_path, text, words):
    with pytest.raises(UserError, match=re.escape(words)):
        load_settings(config(tmp_path, text))


def test_backtest_reads_a_file_with_no_collector(tmp_path):
    hot, random = PROSE.copy(), np.random.default_rng(0)
    hot[2, 5] += 0.4
    shares = [hot / hot.sum(axis=1, keepdims=True) if 30 <= window < 35 else PROSE for window in range(45)]
    np.savez(file := tmp_path / "[red]run.npz", counts=[random.multinomial(20_000, each) for each in shares])
    [entry] = json.loads(moescope(tmp_path, "backtest", file, "--json").stdout)
    assert [entry[key] for key in ("rule", "window", "layer", "expert")] == ["HotExpert", 31, 2, 5]
    assert re.search(
        r"for \[red\]run.*31 +HotExpert +37", moescope(tmp_path, "backtest", file).stdout, re.DOTALL
    )
    off = config(tmp_path, "[alerts.rules.HotExpert]\nenabled = false")
    assert moescope(tmp_path, "backtest", file, "--json", "--config", off).stdout == "[]\n"
    np.savez(file, counts=[random.multinomial(20_000, each) for each in shares[:5]])
    assert "warm up" in moescope(tmp_path, "backtest", file, "--json").stderr


def test_a_drift_reaches_a_webhook_once_across_a_restart(tmp_path):
    random, now_s = np.random.default_rng(0), time.time()
    drifted = STEADY | {Bucket("decode", "[bold]new"): (CODE, 10_000)}
    windows = [
        engine_window("m", drifted if ago < 4 else STEADY, now_s - 10 * ago, random)
        for ago in range(30, -1, -1)
    ]
    with Inbox() as inbox:
        receiver = f'[[notify.receivers]]\nname = "w"\ntype = "webhook"\nurl = "{inbox.url}"'
        file = config(tmp_path, f'[alerts]\nexternal_url = "https://moescope.test/x/"\n{receiver}')
        with Collector(tmp_path, MOESCOPE_CONFIG=str(file)) as collector:
            collector.send(*windows)
            wait_until(lambda: inbox.requests, 60)
            assert "[bold]new explains" in collector.run("alerts", COLUMNS="300").stdout
            listed = json.loads(collector.run("alerts", "--json").stdout)[:1]  # the one that fires
        with Collector(tmp_path, MOESCOPE_CONFIG=str(file)) as collector:
            wait_until(lambda: 'moescope_alerts{rule="RoutingDrift"' in collector.http.get("/metrics").text)
            assert [
                each for each in collector.http.get("/api/alerts").json() if "Drift" in each["rule"]
            ] == listed
            entries = json.loads(collector.run("backtest", "--json").stdout)
            assert (entries[0]["rule"], entries[0]["phase"]) == ("RoutingDrift", "decode")
            assert "These do: m." in only_message(collector.run("backtest", "--model", "other"))
        [request] = inbox.requests
    [alert] = request.json["alerts"]
    assert alert["annotations"]["runbook_url"] == "https://moescope.test/x/runbooks#routingdrift"


def test_imported_windows_can_be_backtested(tmp_path, collector, name):
    random = np.random.default_rng(0)
    counts = [random.multinomial(20_000, PROSE if window < 20 else CODE) for window in range(25)]
    np.savez(file := tmp_path / "run.npz", counts=counts, timestamps=time.time() - 900 + 30 * np.arange(25))
    assert collector.run("import", file, "--model", name).returncode == 0
    entries = json.loads(collector.run("backtest", "--model", name, "--json").stdout)
    assert [each["summary"] for each in entries] == [
        each["summary"] for each in json.loads(collector.run("backtest", file, "--json").stdout)
    ]
    assert [each["rule"] for each in entries] == ["RoutingDrift"]


def test_the_collector_that_led_says_once_that_clickhouse_is_down(test_server, tmp_path, monkeypatch):
    for name, seconds in {"CHECK_S": 0.05, "DOWN_S": 0}.items():
        monkeypatch.setattr(store_down, name, seconds)
    with Inbox() as inbox, closing(Store.open(test_server.url, tmp_path)) as store:
        receiver = f'[[notify.receivers]]\nname = "w"\ntype = "webhook"\nurl = "{inbox.url}"'
        monkeypatch.setenv("MOESCOPE_DATA", str(tmp_path))
        monkeypatch.setenv("MOESCOPE_WEBHOOK_SECRET", "whsec_" + "A" * 32)
        settings = load_settings(config(tmp_path, receiver))
        test_server.is_down = True
        with (
            closing(store_down.StoreWatch(store, settings, "http://led.test", lambda: True)),
            closing(store_down.StoreWatch(store, settings, "http://other.test", lambda: False)),
        ):
            wait_until(lambda: inbox.requests)
            monkeypatch.setattr(store_down, "DOWN_S", 5)
            test_server.is_down = False
            wait_until(lambda: len(inbox.requests) > 1)
    told = [(each.json["status"], each.json["externalURL"]) for each in inbox.requests]
    assert told == [("firing", "http://led.test"), ("resolved", "http://led.test")]
    assert inbox.requests[0].json["commonLabels"] == {"alertname": "StoreDown", "severity": "critical"}


def test_of_several_collectors_one_leads_and_another_takes_over(open_store, monkeypatch):
    for name, seconds in {"RENEW_S": 0, "SETTLE_S": 0}.items():
        monkeypatch.setattr(lease, name, seconds)
    with open_store() as store:
        leases = [lease.Lease(store.database) for _ in range(3)]

        def leaders(*numbers):
            return [number for _ in range(2) for number in numbers if leases[number].is_held()][-1:]

        assert leaders(0, 1, 2) == leaders(2, 1, 0) == [0]
        assert leaders(1, 2) == []
        leases[0].withdraw()
        assert [each.is_held() for each in leases[1:]] == [True, False]
        monkeypatch.setattr(lease, "LEASE_S", 2)
        wait_until(leases[2].is_held)  # the second has stopped renewing
        assert not any(leases[1].is_held() for _ in range(2))


def test_two_collectors_on_one_server_fire_an_alert_once(test_server, tmp_path):
    Store.open(test_server.url, tmp_path).close()
    with Inbox() as inbox:
        receiver = f'[[notify.receivers]]\nname = "w"\ntype = "webhook"\nurl = "{inbox.url}"'
        file = config(tmp_path, f"{RULE}above = 0\n{receiver}")
        settings = {"MOESCOPE_CONFIG": str(file), "MOESCOPE_CLICKHOUSE_URL": test_server.url}

        def evaluates(collector):
            return "moescope_evaluator 1.0" in collector.http.get("/metrics").text

        with Collector(tmp_path / "a", **settings) as first, Collector(tmp_path / "b", **settings) as second:
            wait_until(lambda: inbox.requests)
            assert (evaluates(first), evaluates(second)) == (True, False)
            first.process.terminate()
            wait_until(lambda: 'moescope_alerts{rule="Mine"' in second.http.get("/metrics").text)
            assert second.rows("SELECT rule, state FROM moe_alerts") == [{"rule": "Mine", "state": "firing"}]
        assert len(inbox.requests) == 1
