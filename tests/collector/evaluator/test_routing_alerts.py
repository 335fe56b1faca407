"""The life of an alert, from the evaluator over a real store, on a made-up clock."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

from manual import example
from moescope_collector.alerts.stored import evidence, records
from moescope_collector.alerts.stored.backtest import StoredBacktest
from moescope_schema.window import Bucket, Placement
from simulated_fleet import (
    CODE,
    DRIFTED,
    EXPERTS,
    LAYERS,
    ONE_TOKEN,
    PROSE,
    URL,
    Fleet,
    rows,
)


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
    description = re.sub(r"\d\d:\d\d:\d\d", "14:02:15", drift.annotations["description"])
    assert f"{description}\n" == example("alerts", "text")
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
