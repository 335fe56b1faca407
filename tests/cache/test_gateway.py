"""From a gateway's events to its windows, the drift rule, its dashboard and its live state."""

import json
import secrets
import time
import zlib
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from moescope_cache.commands import UnavailableError
from moescope_cache.journal import EVENTS_KEY
from moescope_cache.link import BlockingLink
from moescope_collector.analysis.rules.routing import Thresholds, judge
from moescope_collector.cache import gateway as gateways
from moescope_collector.cache import live_state
from moescope_collector.cache.events import Drain, store_batches
from moescope_collector.cache.gateway import expert_names
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import read_history
from moescope_dashboards.catalogue import dashboards

START = int(time.time()) // 60 * 60 - 1200


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(None, tmp_path_factory.mktemp("clickhouse"))) as store:
        yield store


@pytest.fixture
def gateway(name):
    return f"gateway/{name} o'clock"


def event(after_s, outcome, model=None, confidence=0.9, duration_ms=1):
    return [START + after_s, outcome, "acme", model, confidence if model else None, None, duration_ms]


def batch(gateway, *events):
    return zlib.compress(
        json.dumps({"id": secrets.randbits(63), "gateway": gateway, "events": events}).encode()
    )


def history(store, gateway, experts=64):
    store.rollups.catch_up()
    return read_history(store, gateway, "", experts, None, START, START + 1200, 10)


def test_late_and_repeated_batches_count_once_and_experts_keep_their_numbers(store, gateway):
    first = batch(
        gateway, event(0, "miss"), event(1, "decision", "poet"), *[event(9.999, "exact", "poet")] * 2
    )
    late = batch(gateway, event(2, "similar", "coder", 0.5), event(10, "exact", "poet"))
    for batches in ([first], [late, first, first], [late]):
        store_batches(store, batches)
    assert expert_names(store.database, gateway) == ["poet", "coder"]
    assert expert_names(store.database, "gateway-7b") == []
    stored = history(store, gateway)
    assert stored.counts[:, 0, :2].tolist() == [[3, 1], [1, 0]]
    assert stored.gate_sums[0, 0, :2] == pytest.approx([2.7, 0.5])
    assert stored.counts.sum() == 5


def test_models_past_the_limit_share_the_last_expert(store, gateway, monkeypatch):
    monkeypatch.setattr(gateways, "MAX_EXPERTS", 4)
    for models in ("ab", "cdef", "ag"):
        store_batches(store, [batch(gateway, *(event(0, "decision", model) for model in models))])
    assert expert_names(store.database, gateway) == ["a", "b", "c", "(other models)"]
    assert history(store, gateway).counts[0, 0, :5].tolist() == [2, 1, 1, 4, 0]


def test_a_batch_stays_in_redis_until_it_is_stored_and_rubbish_holds_up_nothing(
    store, gateway, redis, monkeypatch
):
    def refuse(*_):
        raise OSError("disk full")

    rubbish = [
        b"",
        b"text",
        zlib.compress(b"[]"),
        batch(gateway),
        batch(gateway, [1]),
        batch(gateway, [None] * 7),
    ]
    rubbish += [batch("deepseek-v3", event(0, "exact", "m")), batch(gateway, event(-START, "exact", "m"))]
    for each in (*rubbish, batch(gateway, event(0, "decision", "coder"))):
        redis.cli.xadd(EVENTS_KEY, {"batch": each})
    link = BlockingLink(redis.url, 10)
    with monkeypatch.context() as patch:
        patch.setattr(store.writer, "submit", refuse)
        with pytest.raises(UnavailableError, match="disk full"):
            Drain(link, store).step()
    assert not Drain(link, store).step()
    assert redis.cli.xlen(EVENTS_KEY) == 0
    assert history(store, gateway).counts.sum() == 1


def test_a_batch_that_waits_for_the_next_insert_outlives_redis(redis, store, gateway, monkeypatch):
    monkeypatch.setattr("moescope_collector.cache.events.INSERT_EVERY_S", 10**12)
    drain = Drain(BlockingLink(redis.url, 10), store)
    redis.cli.xadd(EVENTS_KEY, {"batch": batch(gateway, event(0, "decision", "coder"))})
    drain.step()
    assert (redis.cli.delete(EVENTS_KEY), history(store, gateway).counts.sum()) == (1, 0)
    drain.step(is_last=True)
    assert history(store, gateway).counts.sum() == 1


@pytest.mark.parametrize("after", [[0.6, 0.3, 0.1, 0], [0.3, 0.6, 0.1, 0], [0.5, 0.25, 0.1, 0.15]])
def test_the_drift_rule_sees_a_change_of_mix_or_a_new_model(store, gateway, after):
    random, before = np.random.default_rng(0), [0.6, 0.3, 0.1, 0]
    for spans, shares in ((range(30), before), (range(30, 36), after)):
        chosen = {span: random.choice(list("abcd"), 400, p=shares) for span in spans}
        store_batches(store, [batch(gateway, *(event(10 * n, "exact", m) for m in chosen[n])) for n in spans])
    stored, watch, fired = history(store, gateway), None, {}
    for index in range(len(stored)):
        verdict = judge(watch, stored[index], Thresholds())
        watch = verdict.watch
        fired = {each.rule: index for each in verdict.findings if each.is_confirmed} | fired
    assert list(fired) == ([] if after == before else ["RoutingDrift"])
    assert all(index >= 30 for index in fired.values())


def test_the_dashboard_shows_what_happened(store, gateway):
    computed = [event(0, "miss"), event(0, "decision", "coder", 0.9, 10), event(0, "exact", "coder", 0.9)]
    computed += [event(0, "failed"), event(0, "decision", "poet", 0.3, None)]
    cached = [event(60, "similar", "coder", 0.9)] * 2
    store_batches(store, [batch(gateway, *computed, *cached), batch(f"{gateway}2", event(0, "exact", "x"))])

    def shown(model=gateway, since=START):
        bound = {"model": model, "since": since, "until": START + 119, "step_s": 60}
        panels = dashboards()["gateway"].panels
        return {panel.id: store.database.rows(panel.query, **bound) for panel in panels}

    def lines(rows):
        return {
            name: [r["value"] for r in rows if r["series"] == name] for name in {r["series"] for r in rows}
        }

    panels = shown()
    stats = [panels[name][0]["value"] for name in ("requests", "hit_rate", "failed", "saved")]
    assert stats == pytest.approx([5, 3 / 5, 1 / 5, (3 * 10 - 5) / 1000])
    assert lines(panels["shares"]) == {"coder": [2 / 3, 1], "poet": [1 / 3, 0]}
    assert lines(panels["outcomes"])["similar hit"] == [0, 1]
    assert lines(panels["confidence"])["poet"] == pytest.approx([0.3])
    assert lines(panels["durations"]) == {"lookup": [1000, 1000], "computing a decision": [10_000]}
    spread = {row["label"]: row["value"] for row in panels["confidence_spread"] if row["value"]}
    assert spread == {"0.3 to 0.4": 1, "0.9 to 1": 4}
    assert list(panels["models"][0].values()) == [gateway, "coder", 0, 4, 0.8, 0.75, pytest.approx(0.9)]
    assert shown(since=START + 60)["saved"][0]["value"] == pytest.approx((2 * 10 - 2) / 1000)
    assert {gateway, f"{gateway}2"} <= {row["gateway"] for row in shown("deepseek-v3")["models"]}
    assert not any(shown("gateway/unknown").values())


def test_live_state_names_a_gateways_experts_and_a_silent_model_keeps_its_alerts(store, gateway, redis):
    now = time.time() - START
    store_batches(store, [batch(gateway, *(event(now, "exact", model) for model in "aaab"))])
    for model, state in (("silent", "firing"), (gateway, "pending")):
        labels = [("alertname", "TelemetryBroken"), ("severity", "warning"), ("model", model)]
        labels = pa.array([labels], pa.map_(pa.string(), pa.string()))
        episode = {"fingerprint": [model], "starts_at": [START], "state": [state], "labels": labels}
        store.database.insert(
            "alert_episodes", pa.table(episode | {"version": [time.time_ns()], "fired_at": [START]})
        )
    live_state.publish(BlockingLink(redis.url, 10), store)
    silent = json.loads(redis.cli.get("routing_state:silent"))
    assert [(alert["rule"], alert["since"]) for alert in silent["alerts"]] == [("TelemetryBroken", START)]
    assert silent["load"] == []
    assert gateway in json.loads(redis.cli.get("routing_states"))
    state = json.loads(redis.cli.get(f"routing_state:{gateway}"))
    assert (state["expert_names"], state["load"], state["balance"]) == (["a", "b"], [[3, 1]], None)
    assert state["alerts"] == []
    assert state["hot"][0] == {"layer": 0, "expert": 0, "tokens": 3, "ratio": 1.5}
    assert 0 < redis.cli.ttl(f"routing_state:{gateway}") <= 30
