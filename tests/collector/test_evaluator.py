"""The evaluator over a real store, on a made-up clock."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from moescope_collector.alerts.live.model import LiveModel
from moescope_collector.alerts.stored import evidence, records
from moescope_collector.alerts.stored.backtest import StoredBacktest
from moescope_collector.analysis.rules import routing
from moescope_collector.store.clickhouse import Store
from moescope_schema.window import Bucket, Placement
from simulated_fleet import CODE, EXPERTS, LAYERS, ONE_TOKEN, PROSE, STEADY, URL, Fleet, kind_of_text
from support import ROOT

DRIFTED = {Bucket("decode", "big"): (CODE, 20_000)}


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("store"))) as store:
        yield store


@pytest.fixture
def store(shared_store):
    """Without the models and alerts of other tests, which an evaluator would take up."""
    yield shared_store
    tables = ("layer_loads", "window_reports", "expert_rollups", "alert_episodes", "drift_scores")
    shared_store.database.change_schema([f"TRUNCATE TABLE {table}" for table in tables])


@pytest.fixture
def fleet(store, name, messages):
    yield Fleet(store, name)
    assert messages() == []


def rows(store, sql):
    return [json.loads(line) for line in store.run_sql(sql, "JSONEachRow").splitlines()]


def drifting(fleet, spans=3):
    fleet.run(spans, lambda: [fleet.window(DRIFTED)])


def placed(fleet, order):
    slots = np.array(order, np.int32)
    return (Placement(int(fleet.now_s * 1e9), 4, np.arange(LAYERS, dtype=np.uint16), slots),)


def at(time_s):
    return datetime.fromtimestamp(time_s, UTC)


def test_a_drift_is_pending_fires_and_resolves_on_each_kind_of_store(open_store, name, messages):
    with open_store() as store:
        fleet = Fleet(store, name)
        fleet.send(40)  # stored before anyone evaluates
        fleet.evaluate()
        drifting(fleet, 1)
        assert [each.labels["alertname"] for each in fleet.alerts("pending")] == ["RoutingDrift"]
        drifting(fleet, 2)
        [alert] = fleet.alerts("firing")
        assert alert.labels == {
            "alertname": "RoutingDrift",
            "severity": "warning",
            "model": name,
            "phase": "decode",
        }
        assert alert.annotations["dashboard_url"].startswith(
            f"{URL}/?view=drift&model={name}&phase=decode&since="
        )
        assert alert.annotations["runbook_url"] == f"{URL}/runbooks#routingdrift"
        move = alert.details["moves"][0]
        cell = move["layer"], move["expert"]
        assert (move["before"], move["now"]) == pytest.approx((PROSE[cell], CODE[cell]), abs=0.01)
        fleet.restart()
        fleet.run(3)
        [episode] = rows(store, "SELECT rule, state, ends_at - fired_at AS seconds FROM moe_alerts")
        assert episode == {"rule": "RoutingDrift", "state": "resolved", "seconds": 30}
        over = rows(store, "SELECT count() AS spans, countIf(score > threshold) AS over FROM moe_drift")
        assert (over, messages()) == ([{"spans": 46 - 7, "over": 3}], [])


def test_the_tenant_that_repeats_one_token_is_named_first_as_in_the_manual(fleet, store):
    usual = {Bucket("decode", "big"): (PROSE, 14_000), Bucket("decode", "odd"): (CODE, 4_000)}
    well = usual | {Bucket("decode", "acme"): (PROSE, 2_000)}
    broken = usual | {
        Bucket("decode", "acme"): (ONE_TOKEN, 1_800),
        Bucket("decode", "acme", "req-7f3a"): (ONE_TOKEN, 200),
        Bucket("decode", "big", "innocent"): (PROSE, 200),
    }
    placements = placed(fleet, np.tile(np.arange(EXPERTS), (LAYERS, 1)))
    fleet.send(20, lambda: [fleet.window(well, revision="v1", placements=placements)])
    fleet.send(3, lambda: [fleet.window(broken, revision="v2", placements=placements)])
    store.breakdowns.catch_up()
    fleet.evaluate()
    [drift] = (each for each in fleet.alerts("firing") if each.labels["alertname"] == "RoutingDrift")
    example = re.sub(r"\d\d:\d\d:\d\d", "14:02:15", drift.annotations["description"])
    assert f"```text\n{example}\n```" in (ROOT / "docs" / "alerts.md").read_text()
    for alert in fleet.alerts("firing"):
        first = alert.details["tenants"][0]
        assert (first["tenant"], first["share_of_traffic"]) == ("acme", pytest.approx(0.1, abs=0.01))
        assert first["share_of_change"] > 0.9
        assert alert.details["requests"][0]["request_id"] == "req-7f3a"
        assert "Tenants: acme explains" in alert.annotations["description"]
        assert "Just before: revision v2 was deployed" in alert.annotations["description"]


@pytest.mark.parametrize("has_memory", [True, False])
def test_a_restart_neither_forgets_nor_repeats_an_alert(fleet, store, has_memory, monkeypatch):
    fleet.send(20)
    drifting(fleet)
    drifting(fleet, 1)  # the memory is stored one evaluation later
    before = fleet.alerts("firing")
    if has_memory:
        monkeypatch.setattr(evidence, "WARM_UP_SPANS", 3)  # so that history cannot stand in for it
    else:
        monkeypatch.setattr(records, "read_memory", lambda *_: None)
    fleet.send(2, lambda: [fleet.window(DRIFTED)])
    fleet.restart()
    drifting(fleet, 2)
    assert fleet.alerts() == before != []
    assert rows(store, "SELECT state FROM moe_alerts") == [{"state": "firing"}]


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


def test_a_lasting_change_resolves_as_the_new_normal(fleet):
    fleet.restart(thresholds={"new_normal_s": 100})
    fleet.send(20)
    drifting(fleet, 14)
    assert ["new normal" in each.annotations["description"] for each in fleet.alerts()] == [True]
    assert fleet.firing() == []


def test_a_pinned_baseline_is_never_left_behind(fleet):
    fleet.send(20)
    pin = {"model": fleet.model, "since": at(fleet.started_s), "until": at(fleet.now_s)}
    fleet.send(190, lambda: [fleet.window(DRIFTED)])
    fleet.evaluate()
    assert fleet.firing() == []
    fleet.restart(baselines=[pin])
    drifting(fleet, 1)
    assert ["pinned baseline" in each.annotations["summary"] for each in fleet.alerts("firing")] == [True]


def test_no_traffic_ends_an_alert_and_it_does_not_come_back_with_healthy_traffic(fleet):
    fleet.send(20)
    drifting(fleet)
    fleet.run(1, lambda: [fleet.window(DRIFTED, state="closed")])
    fleet.wait(320)
    fleet.run(2)
    assert [each.annotations["resolution"] for each in fleet.alerts()] == [
        "There is no usable traffic to judge."
    ]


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


@pytest.mark.parametrize("length_s", [0.2, 10])
def test_a_job_that_is_over_before_the_first_look_alerts_at_the_pace_of_its_windows(fleet, length_s):
    usual = {Bucket("", "big"): (PROSE, 14_000), Bucket("", "odd"): (CODE, 4_000)}
    well, broken = (usual | {Bucket("", "small"): (each, 2_000)} for each in (PROSE, ONE_TOKEN))
    fleet.evaluate()
    windows = [
        fleet.window(
            broken if ago < 3 else well,
            5 - ago * length_s,
            length_s=length_s,
            state="recording" if ago else "closed",
        )
        for ago in range(40)
    ]
    fleet.send(1, lambda: windows)
    fleet.wait(20)
    assert {each.details["tenants"][0]["tenant"] for each in fleet.alerts("firing")} == {"small"}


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


def test_a_bad_placement_costs_balance_and_is_named(fleet, store):
    by_load = np.argsort(PROSE, axis=1)
    dealt_out = by_load.reshape(LAYERS, EXPERTS // 4, 4).transpose(0, 2, 1).reshape(LAYERS, EXPERTS)
    for order, spans in ((dealt_out, 15), (by_load, 4)):
        fleet.send(1, lambda: [fleet.window(replica="east", placements=placed(fleet, order))])  # noqa: B023
        fleet.send(spans - 1, lambda: [fleet.window(replica="east")])
        store.breakdowns.catch_up()
        fleet.evaluate()
    [alert] = fleet.alerts("firing")
    assert alert.labels["alertname"] == "GpuImbalance"
    assert alert.details["balance"]["before"] > 0.85 > 0.65 > alert.details["balance"]["now"]
    assert "the placement changed at" in alert.annotations["description"]


def test_the_late_rank_is_blamed_and_routing_is_not(fleet):
    waits_us = (300, 300, 300, 1)
    fleet.run(3, lambda: [fleet.window(rank=rank, ranks=4, layer_us=us) for rank, us in enumerate(waits_us)])
    assert [(each.labels["alertname"], each.labels["rank"]) for each in fleet.alerts()] == [("SlowRank", "3")]


def test_a_silence_mutes_until_it_ends_and_a_rule_can_be_switched_off(fleet):
    silence = {"match": {"alertname": "Routing*", "model": fleet.model}, "until": at(fleet.now_s + 245)}
    fleet.restart(silences=[silence], rules={"RoutingDrift": {"severity": "critical"}})
    fleet.send(20)
    drifting(fleet)
    assert [(each.is_muted, each.labels["severity"]) for each in fleet.alerts()] == [(True, "critical")]
    drifting(fleet, 2)
    assert [each.is_muted for each in fleet.alerts("firing")] == [False]
    fleet.restart(rules={"RoutingDrift": {"enabled": False}})
    drifting(fleet, 1)
    assert ["switched off" in each.annotations["resolution"] for each in fleet.alerts()] == [True]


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


def test_a_backtest_of_the_store_finds_what_fired_and_writes_nothing(fleet, store):
    fleet.send(20)
    drifting(fleet)
    fleet.run(4)
    fleet.wait(100)
    sizes = "SELECT (SELECT count() FROM alert_episodes FINAL), (SELECT count() FROM moe_drift)"
    stored = rows(store, sizes)
    test = StoredBacktest(store, fleet.model, int(fleet.started_s) + 150, int(fleet.now_s), fleet.settings)
    assert list(test.run())[-1] == 1
    assert [(each["rule"], each["window"], each["resolved_window"]) for each in test.entries] == [
        ("RoutingDrift", 7, 10),
        ("TelemetryBroken", 17, None),
    ]
    assert [each["summary"] for each in test.entries] == [
        each.annotations["summary"] for each in fleet.alerts()
    ]
    assert stored == rows(store, sizes)


def test_processes_that_share_a_name_are_all_judged(fleet):
    """Their windows come one by one, and the first of a span must not close it."""
    fleet.send(20, lambda: [fleet.window(offset_s=1), fleet.window(offset_s=6)])
    for _ in range(4):
        for traffic in (STEADY, DRIFTED):
            fleet.store.writer.submit([fleet.window(traffic, offset_s=1)]).result()
            fleet.now_s += 5
            fleet.evaluate()
    assert fleet.firing() == ["RoutingDrift"]


def test_a_gateway_drifts_by_the_names_of_its_models_and_is_never_silent(store):
    fleet, names = Fleet(store, "gateway/test"), [f"agent-{number:02}" for number in range(EXPERTS)]
    store.database.run("gateway/add_experts", gateway=fleet.model, models=names)
    fleet.send(20, lambda: [fleet.window(state="closed")])
    fleet.evaluate()
    fleet.run(4, lambda: [fleet.window(DRIFTED, state="closed")])
    fleet.wait(100)
    [alert] = fleet.alerts()
    assert (
        f"Moved most: {names[alert.details['moves'][0]['expert']]} from" in alert.annotations["description"]
    )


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
