"""The evaluator with bad data, wrong clocks, several models, and rules that fail."""

import pytest

from moescope_collector.alerts.live.model import LiveModel
from moescope_collector.analysis.rules import routing
from moescope_schema.window import Bucket
from simulated_fleet import (
    CODE,
    DRIFTED,
    PROSE,
    STEADY,
    Fleet,
    kind_of_text,
    rows,
)


def test_a_restart_holds_the_alert_of_a_silent_engine_until_it_is_gone_for_good(fleet):
    fleet.run(2)
    fleet.wait(80)
    before = fleet.alerts("firing")
    assert [each.annotations["summary"] for each in before] == [
        "The engine has gone silent, with no shutdown"
    ]
    fleet.restart()
    fleet.wait(100)
    assert fleet.alerts() == before
    fleet.wait(800)
    assert ["gone for good" in each.annotations["resolution"] for each in fleet.alerts()] == [True]


@pytest.mark.parametrize("skew_s", [-3000, -45, 45, 3000])
def test_a_fleet_with_the_wrong_time_is_judged_as_soon(fleet, skew_s):
    fleet.evaluate()
    fleet.send(20, lambda: [fleet.window(offset_s=skew_s)])
    fleet.run(8, lambda: [fleet.window(offset_s=skew_s)])
    fleet.run(3, lambda: [fleet.window(DRIFTED, offset_s=skew_s)])
    assert [each.labels["alertname"] for each in fleet.alerts()] == ["RoutingDrift"]


def test_one_rank_with_the_wrong_time_is_not_missing_and_holds_nothing_up(fleet):
    def ranks(traffic):
        return [fleet.window(traffic, skew_s, rank=rank, ranks=3) for rank, skew_s in enumerate((2, 7, -200))]

    fleet.send(40, lambda: ranks(STEADY))
    fleet.run(12, lambda: ranks(STEADY))
    fleet.run(3, lambda: ranks(DRIFTED))
    assert [each.labels["alertname"] for each in fleet.alerts()] == ["RoutingDrift"]


def test_long_windows_are_judged_together(fleet):
    """Each rank has traffic of its own, and a span of 10 seconds holds one rank alone."""
    kinds = [{Bucket(): (kind_of_text(rank), 20_000)} for rank in range(3)]

    def one_rank():
        rank = int(fleet.now_s // 10 % 3)
        return [fleet.window(kinds[rank], rank=rank, ranks=3, length_s=30)]

    fleet.send(60, one_rank)
    fleet.run(3, one_rank)
    assert fleet.alerts() == []
    kinds[1] = kinds[0]
    fleet.run(12, one_rank)
    assert fleet.firing() == ["RoutingDrift"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (None, "reports from 1 of 2 ranks"),
        ({"repeated": 1}, "fails its audit"),
        ({"state": "fault"}, "has moved"),
    ],
)
def test_bad_data_raises_its_own_alert_alone_and_stays_out_of_the_baseline(fleet, fields, words):
    def both(**fields):
        return [fleet.window(ranks=2), fleet.window(DRIFTED, rank=1, ranks=2, **fields)]

    fleet.send(20, both)
    fleet.evaluate()
    if fields:
        fleet.run(1, lambda: both(**fields))
    fleet.run(10, lambda: both(**fields) if fields == {"repeated": 1} else both()[:1])
    assert [words in each.annotations["summary"] for each in fleet.alerts("firing")] == [True]
    fleet.run(5, both)
    assert [(each.labels["alertname"], each.state) for each in fleet.alerts()] == [
        ("TelemetryBroken", "resolved")
    ]


@pytest.mark.parametrize(
    ("lost", "firing"), [(STEADY, ["RoutingDrift"]), (DRIFTED, [])], ids=["alike", "odd"]
)
def test_when_a_replica_dies_the_rest_are_judged_if_they_are_like_the_whole(fleet, lost, firing):
    fleet.send(20, lambda: [fleet.window(replica="a"), fleet.window(lost, replica="b")])
    fleet.send(3, lambda: [fleet.window(replica="a")])
    fleet.evaluate()
    fleet.send(3, lambda: [fleet.window(DRIFTED, replica="a")])
    fleet.evaluate()
    assert fleet.firing() == firing


def test_our_own_outage_pages_nobody(fleet):
    def window(rank, **fields):
        return fleet.window((STEADY, DRIFTED)[rank], rank=rank, ranks=2, **fields)

    fleet.send(20, lambda: [window(0), window(1)])
    fleet.evaluate()
    held = [window(0), window(1)]
    fleet.now_s += 600
    fleet.restart()
    fleet.evaluate()
    fleet.run(1, lambda: held)
    for rank, shares in enumerate((PROSE, CODE)):  # each sends the whole outage as one window
        merged = {Bucket("decode", "big"): (shares, 1_200_000)}
        fleet.run(1, lambda: [fleet.window(merged, rank=rank, ranks=2, length_s=600), window(0)][: rank + 1])  # noqa: B023
    fleet.run(4, lambda: [window(0), window(1)])
    assert (fleet.alerts(), fleet.alerts("pending")) == ([], [])


def test_the_late_rank_is_blamed_and_routing_is_not(fleet):
    waits_us = (300, 300, 300, 1)
    fleet.run(3, lambda: [fleet.window(rank=rank, ranks=4, layer_us=us) for rank, us in enumerate(waits_us)])
    assert [(each.labels["alertname"], each.labels["rank"]) for each in fleet.alerts()] == [("SlowRank", "3")]


def test_a_rule_of_ones_own_waits_fires_for_each_row_and_leaves_with_its_config(fleet):
    sql = "SELECT model, tenant, sum(picks) AS value FROM moe_tenants GROUP BY ALL;"
    rule = {"name": "Busy", "sql": sql, "above": 100_000, "pending_for": "20s", "every": "10s"}
    fleet.restart(sql_rules=[rule])
    fleet.run(4, together=1)
    assert fleet.alerts("pending")
    fleet.restart(sql_rules=[rule])
    fleet.run(2, together=1)
    [alert] = fleet.alerts("firing")
    assert alert.labels == {"alertname": "Busy", "severity": "warning", "model": fleet.model, "tenant": "big"}
    fleet.restart()
    fleet.run(1)
    assert [each.state for each in fleet.alerts()] == ["resolved"]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT nothing FROM moe_tenants", "nothing"),
        ("DROP TABLE layer_loads", "read-only"),
        ("SELECT 1 AS a, 2 AS b", "must be named `value`"),
        ("SELECT 'x' AS value", "must be a number"),
        ("SELECT 5 AS value, 1 + 1", "cannot name a label"),
        ("SELECT 5 AS value FORMAT CSV", "FORMAT"),
    ],
)
def test_a_rule_of_ones_own_that_fails_says_so_and_stops_no_other(fleet, sql, cause):
    rules = [{"name": "Bad", "sql": sql, "above": 1}, {"name": "Good", "sql": "SELECT 0", "below": 1}]
    fleet.restart(sql_rules=rules)
    fleet.wait(120)
    firing = {each.labels["alertname"]: each for each in fleet.evaluator.alerts(fleet.now_s) if each.fired_s}
    assert firing.keys() == {"Good", "RuleFailed"}
    assert cause in firing["RuleFailed"].annotations["summary"]


def test_a_failing_rule_is_logged_once_and_stops_no_other(store, name, monkeypatch, messages):
    fleet = Fleet(store, name)
    monkeypatch.setattr(routing, "judge", lambda *_: 1 / 0)
    fleet.run(
        3, lambda: [fleet.window(rank=rank, ranks=3, layer_us=100 + 200 * (rank == 1)) for rank in range(3)]
    )
    assert (fleet.firing(), len(messages())) == (["SlowRank"], 1)


def test_processes_that_share_a_name_are_all_judged(fleet):
    """Their windows come one by one, and the first of a span must not close it."""
    fleet.send(20, lambda: [fleet.window(offset_s=1), fleet.window(offset_s=6)])
    for _ in range(4):
        for traffic in (STEADY, DRIFTED):
            fleet.store.writer.submit([fleet.window(traffic, offset_s=1)]).result()
            fleet.now_s += 5
            fleet.evaluate()
    assert fleet.firing() == ["RoutingDrift"]


@pytest.mark.parametrize("part", ["look", "judge"])
def test_a_failing_model_stops_no_other(store, name, monkeypatch, messages, part):
    fleet, works = Fleet(store, name), getattr(LiveModel, part)
    fleet.send(20, lambda: [fleet.window(), fleet.window(model="broken")])
    fleet.evaluate()
    monkeypatch.setattr(
        LiveModel, part, lambda model, *given: works(model, *given) if model.name == name else 1 / 0
    )
    fleet.run(3, lambda: [fleet.window(DRIFTED), fleet.window(model="broken")])
    assert (fleet.firing(), ["of broken" in each for each in messages()]) == (["RoutingDrift"], [True])


def test_models_share_their_queries_and_keep_their_own_alerts(fleet, store, monkeypatch):
    def windows(traffic):
        slow = [fleet.window(DRIFTED, model="slow", length_s=20)] * (fleet.now_s % 20 == 0)
        return [*(fleet.window(DRIFTED, model=f"other-{n}") for n in range(3)), fleet.window(traffic), *slow]

    fleet.send(24, lambda: windows(STEADY))
    fleet.run(2, lambda: windows(STEADY))
    queries, read = [], store.database.read
    monkeypatch.setattr(
        store.database, "read", lambda name, **given: queries.append(name) or read(name, **given)
    )
    fleet.run(3, lambda: windows(DRIFTED), together=1)
    assert [queries.count(f"alerts/{each}") for each in ("reports", "routing")] == [3, 3]
    assert [(each.labels["model"], each.state) for each in fleet.evaluator.alerts(fleet.now_s)] == [
        (fleet.model, "firing")
    ]
    assert len(rows(store, "SELECT DISTINCT model FROM moe_drift")) == 5


@pytest.mark.parametrize("query", ["alerts/reports", "alerts/routing"])
def test_a_model_that_fails_a_shared_query_costs_the_others_one_evaluation(store, name, monkeypatch, query):
    fleet, read = Fleet(store, name), store.database.read
    fleet.send(20, lambda: [fleet.window(), fleet.window(model="broken")])
    fleet.evaluate()

    def failing(asked, **given):
        if asked == query and "broken" in given["models"]:
            raise OSError("its rows cannot be read")
        return read(asked, **given)

    fleet.run(2, lambda: [fleet.window(DRIFTED), fleet.window(model="broken")], together=1)
    monkeypatch.setattr(store.database, "read", failing)
    fleet.run(2, lambda: [fleet.window(DRIFTED), fleet.window(model="broken")], together=1)
    assert fleet.firing() == ["RoutingDrift"]
