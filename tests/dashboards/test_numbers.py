"""Each panel's numbers, against NumPy on the windows that were sent."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from moescope_schema.balance import balance, gpu_loads
from support import make_window
from traffic import FLOODING_TENANT, HOT_EXPERT, HOT_LAYER, RANKS, REPLICAS, SLOW_RANK, SLOW_REPLICA, TOP_K

CHOICES = [
    {},
    {"replica": ["b"]},
    {"tenant": ["acme", "initech"], "phase": ["decode"]},
    {"replica": ["a", "b"], "tenant": ["globex"]},
]
filtered = pytest.mark.parametrize("chosen", CHOICES, ids=lambda chosen: "-".join(chosen) or "all")


def shares(counts):
    return counts / counts.sum(axis=-1, keepdims=True)


def minutes(fleet):
    return range(fleet.since, fleet.until, 60)


def by_minute(fleet, **chosen):
    """`[minutes, layers, experts]`"""
    return np.array([fleet.counts(start, start + 60, **chosen) for start in minutes(fleet)])


def line(rows, name):
    return [value for _, series, value in rows if series == name]


def grid(rows, column=2):
    return np.array([row[column] for row in rows])


def gpus(fleet, replica, start):
    """`[layers, GPUs]` in that minute."""
    counts = fleet.counts(start, start + 60, replica=[replica])
    return gpu_loads(np.take_along_axis(counts, fleet.placement(replica, start), axis=1), RANKS)


def layer_times(fleet, replica):
    """`[minutes, ranks, layers]` in microseconds a step."""
    times = [w.time_ns / w.timed_steps / 1000 for w in fleet.windows if w.source.replica == replica]
    return np.reshape(times, (fleet.minutes, 6, RANKS, fleet.layers)).mean(axis=1)


@filtered
def test_load_and_gates(ask, fleet, chosen):
    counts, rows = fleet.counts(**chosen), ask("hot/load", **chosen)
    assert [row[0] for row in rows] == ["1", "2", "3", "4"]
    assert (grid(rows, 3) == counts).all()
    assert_allclose(grid(rows), shares(counts) * fleet.experts)
    assert_allclose(grid(ask("hot/gates", **chosen)), [0.25 + np.arange(8) / 32] * 4, rtol=0.004)
    assert ask("hot/coverage", **chosen) == [(1,)]
    order = np.dstack(np.unravel_index(np.argsort(shares(counts), axis=None), counts.shape))[0]
    expected = [(layer + 1, expert, counts[layer, expert]) for layer, expert in order]
    assert [row[:3] for row in ask("hot/coldest", **chosen)] == expected[:20]
    assert [row[:3] for row in ask("hot/hottest", **chosen)] == expected[::-1][:20]


def test_latency_is_labelled_or_unknown(ask, fleet):
    layer = ask("hot/hottest", layer=[str(HOT_LAYER)])
    mean_us = np.mean([layer_times(fleet, replica)[..., HOT_LAYER - 1] for replica in REPLICAS])
    assert sum(row[7] for row in layer) == pytest.approx(mean_us, rel=1e-4)
    assert {row[8] for row in layer} == {"estimate"}
    assert {row[1]: row[5] for row in layer}[HOT_EXPERT] == 4 * 8 * 12
    assert {row[7:] for row in ask("hot/hottest", replica=["a"])} == {(None, "")}


@filtered
def test_evenness_over_time(ask, fleet, chosen):
    counts = by_minute(fleet, **chosen)[:, [1, 3]]
    chosen = chosen | {"layer": ["2", "4"]}
    entropy = -(shares(counts) * np.log(shares(counts))).sum(axis=2) / np.log(fleet.experts)
    variation = counts.std(axis=2) / counts.mean(axis=2)
    entropies, variations = ask("hot/entropy", **chosen), ask("hot/variation", **chosen)
    assert_allclose(line(entropies, "mean of layers"), entropy.mean(axis=1), rtol=1e-6)
    assert_allclose(line(entropies, "lowest layer"), entropy.min(axis=1), rtol=1e-6)
    assert_allclose(line(variations, "mean of layers"), variation.mean(axis=1))
    assert_allclose(line(variations, "highest layer"), variation.max(axis=1))
    total = counts.sum(axis=0)
    assert_allclose(grid(ask("hot/layers", **chosen), 1), total.std(axis=1) / total.mean(axis=1))
    history = ask("hot/history", **chosen)
    assert [row[0] for row in history] == [f"L{layer} E{expert}" for layer in (2, 4) for expert in range(8)]
    assert history[0][1] == list(minutes(fleet))
    assert_allclose(grid(history), (shares(counts) * fleet.experts).reshape(fleet.minutes, -1).T)


def test_drops_loss_and_bias(ask, fleet):
    dropped = np.array([0] * 6 + [4 * 8 * 6] * 2)
    picks = by_minute(fleet)[:, HOT_LAYER - 1].sum(axis=1)
    assert_allclose(line(ask("hot/drops"), "worst layer"), dropped / (picks + dropped))
    losses = [8 * (w.router_probabilities**2).sum(axis=1) for w in fleet.windows]
    expected = np.reshape(losses, (fleet.minutes, -1, fleet.layers)).mean(axis=1)
    assert_allclose(line(ask("hot/aux_loss"), "highest layer"), expected.max(axis=1), rtol=1e-4)
    assert_allclose(line(ask("hot/aux_loss", layer=["1"]), "mean of layers"), expected[:, 0], rtol=1e-4)
    assert_allclose(grid(ask("hot/biases")), fleet.windows[-1].router_biases)


@filtered
def test_tokens_per_second(ask, fleet, chosen):
    rows = ask("overview/tokens", **chosen)
    for phase in chosen.get("phase", ["decode", "prefill"]):
        tokens = by_minute(fleet, **chosen | {"phase": [phase]})[:, 0].sum(axis=1) / TOP_K
        assert_allclose(line(rows, phase)[:7], tokens[:7] / 60)  # the last minute may not count as whole yet
    settled = by_minute(fleet, **chosen)[4, 0].sum() / TOP_K / 60
    assert ask("overview/tokens_now", until=fleet.since + 299, **chosen) == [(pytest.approx(settled),)]


@pytest.mark.parametrize("chosen", CHOICES[:2], ids=["all", "replica"])
def test_what_moved_and_who_moved_it(ask, fleet, chosen):
    moved = ask("drift/moved", **chosen)
    change_s = moved[0][5]
    assert fleet.incident_s - 60 <= change_s <= fleet.incident_s
    before, now = shares(fleet.counts(0, change_s, **chosen)), shares(fleet.counts(change_s, **chosen))
    hot = (HOT_LAYER - 1, HOT_EXPERT)
    assert moved[0][:5] == pytest.approx(
        (HOT_LAYER, HOT_EXPERT, before[hot], now[hot], now[hot] / before[hot])
    )
    assert_allclose(grid(ask("drift/change", **chosen)), now - before, atol=1e-12)

    def lean(counts):
        return ((shares(counts) - before) * (now - before)).sum() / ((now - before) ** 2).sum()

    tenants = ask("drift/tenants", **chosen)
    flood = fleet.counts(change_s, tenant=[FLOODING_TENANT], **chosen)
    part = flood.sum() / fleet.counts(change_s, **chosen).sum()
    assert (tenants[0][0], tenants[0][3]) == (FLOODING_TENANT, pytest.approx(part))
    assert tenants[0][1] == pytest.approx(lean(flood) * part)
    assert sum(row[1] for row in tenants) == pytest.approx(1, abs=1e-3)
    request, tenant, its_lean, picks, _ = ask("drift/requests", **chosen)[0]
    own = fleet.counts(request=[request])
    assert (tenant, its_lean, picks) == (FLOODING_TENANT, pytest.approx(lean(own)), own.sum())


@pytest.mark.parametrize(("typed", "shown"), [("a-3", "a-3"), ("", "b-47")])
def test_one_requests_path(ask, fleet, typed, shown):
    assert (grid(ask("drift/path", request=typed)) == fleet.counts(request=[shown])).all()
    [(request, _, replica, phase, tokens, _)] = ask("drift/request", request=typed)
    assert (request, replica, phase, tokens) == (shown, shown[0], "decode", 200)
    assert not ask("drift/path", request="nobody")


def test_gpu_load(ask, fleet):
    loads = np.array([[gpus(fleet, replica, start) for replica in REPLICAS] for start in minutes(fleet)])
    balances = np.array([[balance(each) for each in minute] for minute in loads])  # [minutes, replicas]
    rows = ask("gpus/balance")
    assert_allclose(line(rows, "mean"), balances.mean(axis=1))
    assert_allclose(line(rows, "worst replica"), balances.min(axis=1))
    assert_allclose(line(ask("gpus/lost", replica=["b"]), "by load (estimate)"), 1 - balances[:, 1])
    assert ask("overview/balance_now", until=fleet.since + 299) == [(pytest.approx(balances[2:5].mean()),)]
    ratios = shares(loads.sum(axis=0)) * RANKS  # [replicas, layers, GPUs]
    heatmap = ask("gpus/load")
    assert [row[:2] for row in heatmap] == [
        (f"{r} GPU {n}", [1, 2, 3, 4]) for r in REPLICAS for n in range(4)
    ]
    assert_allclose(grid(heatmap), ratios.transpose(0, 2, 1).reshape(-1, fleet.layers))
    replica, layer, gpu = np.unravel_index(ratios.argmax(), ratios.shape)
    busiest = ask("gpus/busiest")
    assert busiest[0][:4] == (REPLICAS[replica], layer + 1, gpu, pytest.approx(ratios.max()))
    assert {(row[0], row[4]) for row in busiest} == {("a", "measured"), ("b", "estimate")}


def test_gpu_time(ask, fleet):
    chosen = {"replica": [SLOW_REPLICA], "layer": ["1", "3"]}
    times = layer_times(fleet, SLOW_REPLICA)[..., [0, 2]]
    assert_allclose(grid(ask("gpus/time", **chosen)), times.mean(axis=0), rtol=1e-5)
    latency = ask("gpus/latency", **chosen)
    assert_allclose(line(latency, "slowest rank"), times.mean(axis=2).max(axis=1), rtol=1e-5)
    assert_allclose(line(latency, "median rank"), np.median(times.mean(axis=2), axis=1), rtol=1e-5)
    lost = 1 - times.mean(axis=1).sum(axis=1) / times.max(axis=1).sum(axis=1)
    assert_allclose(line(ask("gpus/lost", **chosen), "by measured time"), lost, atol=1e-6)
    served = gpus(fleet, SLOW_REPLICA, fleet.until - 60).sum(axis=0)
    load = pytest.approx(max(1, served[SLOW_RANK] / served.mean()))
    worst, second, *_ = ask("gpus/stragglers")
    assert worst == (
        SLOW_REPLICA,
        SLOW_RANK,
        SLOW_RANK,
        pytest.approx(2, 0.03),
        load,
        "slow",
        fleet.incident_s,
    )
    assert second[5:] == ("like its peers", None)


def test_a_healthy_pipeline(ask, fleet):
    assert ask("health/reporting") == [(1,)]
    assert [row[:6] for row in ask("health/replicas")] == [(name, "ok", "", 4, 4, "") for name in REPLICAS]
    assert {row[2] for row in ask("health/ranks")} == {8}
    tokens = sum(int(w.audit.tokens[0]) for w in fleet.windows if w.source.replica == "a")
    padding = 16 * len(fleet.windows) / 2
    assert ask("health/audits", replica=["a"]) == [
        ("a", *[0] * 5, pytest.approx(padding / (padding + tokens)))
    ]


def test_the_step_that_starts_as_the_range_ends_is_not_drawn_as_silence(send, ask, name):
    until = int(time.time()) // 60 * 60 - 600
    send(make_window(name, [[1, 1]], ago_s=time.time() - until + 30))
    rows = ask("health/ranks", model=name, since=until - 300, until=until)
    assert rows == [(until - 60, "expected", 1), (until - 60, "reporting", 1)]


def test_filters_and_annotations(ask, fleet):
    offered = {name: [row[0] for row in ask(f"filters/{name}")] for name in CHOICES[2] | CHOICES[3]}
    assert offered == {
        "replica": ["a", "b"],
        "phase": ["decode", "prefill"],
        "tenant": ["acme", "globex", "initech"],
    }
    assert [row[0] for row in ask("filters/layer")] == ["1", "2", "3", "4"]
    assert ask("filters/request")[0] == ("b-47", "b-47")
    assert ask("annotations/deploys") == [(fleet.deployed_s + 5,) * 2 + ("Deploy: revision v2",)]
    assert ask("annotations/placements") == [(fleet.replaced_s,) * 2 + ("New placement on a",)]
    assert not ask("annotations/deploys", replica=["a"])
    assert not ask("annotations/deploys", since=fleet.deployed_s + 60)
