"""What the panels say when something is wrong, missing or odd."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from moescope_schema.window import Audit, Bucket, Placement, Source, Status
from support import make_window
from traffic import Traffic

ACME = (Bucket("decode", "acme"),)


@pytest.fixture
def now():
    return int(time.time())


@pytest.fixture
def recent(ask, name, now):
    """Asks about this test's model, over the last hour."""
    return lambda query, **chosen: ask(
        query, **{"model": name, "since": now - 3600, "until": now + 5} | chosen
    )


def ending(window, end_s):
    return replace(window, start_ns=(end_s - 10) * 10**9, end_ns=end_s * 10**9)


def rank(name, number, ranks=2, counts=((1, 1),), **fields):
    return make_window(name, counts, source=Source(name, number, number, "", "east", number, ranks), **fields)


def add_alert(store, model, rule, starts_s, ends_s=None, is_muted=False, **labels):
    labels |= {"alertname": rule, "model": model, "severity": "critical"}
    text = pa.map_(pa.string(), pa.string())
    row = {
        "fingerprint": [str(labels)],
        "version": [time.time_ns()],
        "state": ["resolved" if ends_s else "firing"],
        "is_muted": [is_muted],
        "starts_at": [starts_s],
        "fired_at": [starts_s],
        "ends_at": pa.array([ends_s], pa.uint32()),
        "labels": pa.array([labels], text),
        "annotations": pa.array([{"summary": "it broke"}], text),
    }
    store.database.insert("alert_episodes", pa.table(row))


def test_any_range_counts_each_window_once(send, recent, name, now):
    random = np.random.default_rng(0)
    ends = now - random.integers(5, 3 * 3600, 40)
    picks = random.integers(1, 10**6, 40)
    send(
        *(
            ending(make_window(name, [[n]], buckets=ACME), int(end))
            for end, n in zip(ends, picks, strict=True)
        )
    )
    for since, until in [(now - 4 * 3600, now), *np.sort(now - random.integers(0, 11_000, (6, 2))).tolist()]:
        for span_s, chosen in ((10, {}), (60, {"tenant": ["acme"]})):
            inside = (since // span_s <= ends // span_s) & (ends // span_s <= until // span_s)
            rows = recent("hot/hottest", since=since, until=until, **chosen)
            assert sum(row[2] for row in rows) == picks[inside].sum()


def test_a_range_older_than_the_raw_data_is_read_from_the_hours(send, recent, name, now):
    send(make_window(name, [[3, 1]], buckets=ACME))
    long_ago = {"since": now - 100 * 86_400, "tenant": ["acme"]}
    assert [row[2] for row in recent("hot/hottest", **long_ago)] == [3, 1]
    assert len(recent("hot/history", **long_ago)[0][1]) <= 200


def test_models_drafts_and_shapes_are_never_mixed(send, recent, name):
    draft = Source(name, 0, 1, role="draft")
    send(
        make_window(name, [[50, 50, 50]], ago_s=900),
        make_window(name, [[3, 1]], ago_s=20),
        make_window(name, [[0, 9]], source=draft),
        make_window("gateway", [[1]]),
    )
    assert [row[2] for row in recent("hot/load")] == [[1.5, 0.5]]
    assert [row[2] for row in recent("hot/load", replica=[""])] == [[1.5, 0.5]]
    assert recent("hot/coverage") == [(pytest.approx(4 / 154),)]
    assert "Only the newest, 2, is shown" in recent("overview/verdict")[0][2]
    models = [row[0] for row in recent("filters/model")]
    assert models.index(name) < min(models.index(f"{name}:draft"), models.index("gateway"))


def test_what_was_not_recorded_is_unknown(send, recent, name):
    send(make_window(name, [[3, 1]], gate=np.nan, layer_us=None))
    assert [row[6:] for row in recent("hot/hottest")] == [(None, None, "")] * 2
    unknown = "hot/gates hot/aux_loss hot/biases gpus/time gpus/latency gpus/lost gpus/balance health/audits"
    assert not [query for query in unknown.split() if recent(query)]
    assert [row[1] for row in recent("overview/verdict")] == ["ok", "unknown", "unknown"]


def test_the_unfinished_step_is_left_out_and_silence_is_not_zero(send, recent, name, now):
    minute = now // 60 * 60
    busy = [*range(minute - 900, minute - 840, 10), *range(minute - 60, minute + 1, 10)]
    send(*(ending(make_window(name, [[10, 10]]), end) for end in busy))
    rates = {at - minute: rate for at, _, rate in recent("overview/tokens", until=minute + 30)}
    assert (rates[-960], rates[-900], rates[-840], rates[-600], rates[-60]) == (None, 1, 0, None, 1)
    assert max(rates) == -60
    entropy = [
        (at - minute, value) for at, series, value in recent("hot/entropy") if series == "lowest layer"
    ]
    assert entropy[:3] == [(-900, pytest.approx(1)), (-840, None), (-60, pytest.approx(1))]


def test_a_new_engines_first_tokens_are_shown_at_once(send, recent, name, now):
    send(ending(make_window(name, [[60, 60]]), now))
    assert recent("overview/tokens_now") == [(1,)]


def test_the_stages_of_a_pipeline_count_their_tokens_once(send, recent, name, now):
    stages = [rank(name, n, counts=[[600, 600]], layer_ids=np.array([n], np.uint16)) for n in range(2)]
    send(*(ending(stage, now // 60 * 60 - 600 + 20 * n) for n, stage in enumerate(stages)))
    assert max(rate or 0 for *_, rate in recent("overview/tokens")) == 10
    assert not recent("gpus/stragglers")  # they run different layers, so they are not peers


def test_the_rank_that_the_others_wait_for_is_named(send, recent, name):
    send(*(rank(name, n, ranks=4, layer_us=us) for n, us in enumerate([300_000, 300_000, 300_000, 600])))
    worst = recent("gpus/stragglers")[0]
    assert (worst[1], worst[5]) == (3, "the others may wait for it")


def test_a_rank_whose_experts_are_busy_is_not_called_slow(send, recent, name):
    placed = (Placement(0, 4, np.zeros(1, np.uint16), np.array([[0, 1, 2, 3]], np.int32)),)
    fields = {"ranks": 4, "counts": [[70, 10, 10, 10]], "placements": placed, "end_ns": time.time_ns()}
    send(*(rank(name, n, layer_us=us, **fields) for n, us in enumerate([300, 100, 100, 100])))
    assert recent("gpus/stragglers")[0][1:6] == (0, 0, 3, pytest.approx(2.8), "has more load")


def test_a_tenant_without_arrays_shows_in_the_coverage(send, recent, name):
    buckets = tuple(Bucket("", f"t{n}") for n in range(40))
    send(make_window(name, [[[n + 1]] for n in range(40)], buckets=buckets))
    assert recent("hot/coverage", tenant=["t0", "t38"]) == [(39 / 40,)]
    assert recent("hot/coverage", tenant=["t0"]) == [(0,)]


BROKEN = Audit(*np.array([[20], [0], [0], [0], [0], [20]], np.uint64))


@pytest.mark.parametrize(
    ("ranks", "status", "answer", "reporting"),
    [
        ([{}], "critical", "Replica east: Ranks missing. 1 of 2 ranks report.", 0.5),
        ([{"ago_s": 300}] * 2, "critical", "Replica east: Fell silent. 0 of 2 ranks report.", 0),
        ([{}, {"audit": BROKEN}], "critical", "Replica east: Broken capture. 2 of 2 ranks report.", 1),
        ([{}, {"status": Status(problem="No clock")}], "warning", "Replica east: No clock. 2 of 2", 1),
        ([{"ago_s": 300, "status": Status("closed")}] * 2, "ok", "Every engine has closed", 1),
    ],
)
def test_the_verdict_on_the_telemetry(send, recent, name, ranks, status, answer, reporting):
    send(*(rank(name, number, **fields) for number, fields in enumerate(ranks)))
    verdict = recent("overview/verdict")[0]
    assert (*verdict[:2], verdict[2][: len(answer)]) == ("Telemetry", status, answer)
    assert recent("health/reporting") == [(reporting,)]


@pytest.mark.parametrize(("state", "reporting"), [("recording", [2, 0, 0]), ("closed", [2])])
def test_ranks_that_fall_silent_are_drawn_as_missing(send, recent, name, now, state, reporting):
    minute = now // 60 * 60 - 600
    send(*(ending(rank(name, number, status=Status(state)), minute) for number in range(2)))
    rows = recent("health/ranks", until=minute + 179)
    assert [value for _, series, value in rows if series == "reporting"] == reporting
    assert {value for _, series, value in rows if series == "expected"} == {2}


def test_alerts_give_the_verdict_and_the_moment_of_the_change(store, ask, name):
    traffic = Traffic(name, minutes=6).store_in(store)
    began = traffic.since + 180
    add_alert(store, name, "HotExpert", began + 20, layer="2")
    add_alert(store, name, "RoutingDrift", began)
    add_alert(store, name, "SlowRank", began, is_muted=True, replica="a")
    add_alert(store, name, "TelemetryBroken", traffic.since, traffic.since + 30)
    scope = {"model": name, "since": traffic.since, "until": traffic.until}
    _, status, answer, *_ = ask("overview/verdict", replica=["b"], **scope)[2]
    assert (status, answer[:18], answer[-5:]) == ("warning", "Rank 2 of b takes ", "slow.")
    assert ask("overview/verdict", replica=["a"], **scope) == [
        ("Telemetry", "ok", "The data can be trusted: 4 of 4 ranks report.", None, "health"),
        ("Routing", "critical", "RoutingDrift: it broke (and 1 more)", began, "drift"),
        ("GPUs", "info", "SlowRank (muted): it broke", began, "gpus"),
    ]
    assert ask("drift/moved", **scope)[0][5] == began
    listed = ask("overview/alerts", replica=["b"], layer=["1"], **scope)
    assert [row[:4] for row in listed] == [
        ("critical", "RoutingDrift", "", "firing"),
        ("", "TelemetryBroken", "", "resolved"),
    ]
    first = ask("annotations/alerts", **scope)[0]
    assert first == (traffic.since, traffic.since + 30, "TelemetryBroken: it broke")


def test_drift_against_its_threshold(store, recent, name, now):
    minute = now // 60 * 60 - 120
    scores = {
        "model": [name] * 3,
        "phase": ["decode", "decode", "prefill"],
        "timestamp": [minute, minute + 10, minute],
        "score": [6.0, 2.0, 1.0],
        "threshold": [4.0, 4.0, 4.0],
        "layer_ids": [[3, 7]] * 3,
        "layer_scores": [[1.0, 9.0], [2.0, 3.0], [5.0, 0.0]],
    }
    store.database.insert("drift_scores", pa.table(scores))
    assert recent("drift/score") == [
        (minute, "decode", 1.5),
        (minute, "prefill", 0.25),
        (minute, "threshold", 1),
    ]
    assert recent("overview/drift_now") == [(0.5,)]
    assert recent("overview/verdict")[1][1:3] == ("ok", "No alert. Drift is at 0.5x its threshold.")
    layers = recent("drift/layers", phase=["decode"])
    assert [(y, values[x.index(minute)], np.isnan(values).sum() + 1 - len(x)) for y, x, values in layers] == [
        ("3", 2, 0),
        ("7", 9, 0),
    ]


def test_the_collectors_own_panels(store, ask, now):
    start = now // 60 * 60 - 86_400
    moments = pa.array([start * 1000, (start + 10) * 1000], pa.timestamp("ms", "UTC"))
    counts = {
        "rejected_records": [2, 3],
        "lag_s": [1.0, 8.0],
        "lagged_windows": [1, 2],
        "stale_spans": [7, 4],
    }
    store.database.insert("collector_reports", pa.table(counts | {"timestamp": moments}))
    sent = {"id": ["1", "2"], "state": ["delivered", "failed"], "attempts": [1, 9], "created": moments}
    store.database.insert("alert_deliveries", pa.table(sent))
    scope = {"since": start, "until": start + 59}
    assert (ask("health/rejected", **scope), ask("health/undelivered", **scope)) == ([(5,)], [(1,)])
    assert ask("health/lag", **scope) == [(start, "mean", 3)]
    assert (start, "rejected records", 5) in ask("health/failures", **scope)
    assert (start, "by model", 7) in ask("health/backlog", **scope)
    assert [(row[2], row[5]) for row in ask("health/deliveries", **scope)] == [("critical", 9), ("ok", 1)]
