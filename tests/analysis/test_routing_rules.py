"""The routing rules as timelines: what fires when, and the look-alikes that stay quiet."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from moescope_collector.alerts.backtest import FileBacktest
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.history import History, Span
from moescope_collector.analysis.rules.routing import judge, pinned
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.analysis.rules.watch import from_bytes, to_bytes
from texts import Texts

DEFAULTS = Thresholds()


class Timeline:
    def __init__(self, thresholds=DEFAULTS):
        self.thresholds, self.watch, self.window, self.firing = thresholds, None, 0, {}

    def play(self, windows, *, restarting=False):
        """What started and ended, each with its window in this call. A window is counts, or Span's fields."""
        events = []
        for index, window in enumerate(windows):
            fields = window if isinstance(window, dict) else {"counts": window}
            span = Span(self.window * 10.0, **{"layer_ids": np.arange(len(fields["counts"]))} | fields)
            self.verdict = verdict = judge(self.watch, span, self.thresholds)
            self.watch = from_bytes(to_bytes(verdict.watch)) if restarting else verdict.watch
            now = {(f.rule, *f.subject.values()): f for f in verdict.findings if f.is_confirmed}
            normal = {key for key, finding in now.items() if finding.is_new_normal}
            events += [(index, *key) for key in now if key not in self.firing]
            events += [(index, "resolved", *key) for key in self.firing if key not in now]
            events += [(index, "new normal", *key) for key in normal]
            self.firing = {key: finding for key, finding in now.items() if key not in normal}
            self.window += 1
        return events


@pytest.fixture
def texts():
    return Texts()


@pytest.fixture
def warm(texts):
    timeline = Timeline()
    assert timeline.play(texts.windows(120, prose=1)) == []
    return timeline


def with_share(counts, layer, expert, share):
    counts = counts.copy()
    total, counts[layer, expert] = counts[layer].sum(), 0
    counts[layer] *= total * (1 - share) / counts[layer].sum()
    counts[layer, expert] = total * share
    return counts


@pytest.mark.parametrize(
    "mix",
    [{"prose": 1}, {"prose": 0.5, "code": 0.5}, {"prose": 0.9, "code": 0.08, "repeated": 0.02}],
    ids=str,
)
def test_steady_traffic_is_silent_at_any_volume(texts, mix):
    volumes = [*texts.random.integers(10, 201, 200), *[10] * 100, *[200] * 100, *[1] * 100, 0, 0, 200]
    assert Timeline().play(texts.window(requests, **mix) for requests in volumes) == []


def test_requests_that_last_for_many_windows_are_no_drift(texts):
    starts = np.array(list(texts.windows(600, 5, prose=0.6, code=0.4)))
    assert Timeline().play(starts[first : first + 6].sum(axis=0) for first in range(594)) == []


def test_a_handful_of_requests_that_last_for_minutes_are_no_drift(texts):
    """Now and then one of them is odd."""
    starts = np.array([texts.window(n, prose=0.98, code=0.02) for n in texts.random.poisson(0.4, 500)])
    assert Timeline().play(starts[first : first + 12].sum(axis=0) for first in range(488)) == []


def lasting(texts, count, at_once, windows_each, **mix):
    """So many requests at once, each of which goes on into the next window by chance."""
    requests = [texts.window(1, **mix) for _ in range(at_once)]
    for _ in range(count):
        ended = texts.random.random(at_once) < 1 / windows_each
        requests = [
            texts.window(1, **mix) if ends else each for each, ends in zip(requests, ended, strict=True)
        ]
        yield sum(requests)


@pytest.mark.parametrize(("at_once", "windows_each"), [(3, 12), (5, 3)])
def test_one_odd_request_among_a_few_is_no_drift(texts, at_once, windows_each):
    windows = lasting(texts, 700, at_once, windows_each, prose=0.9, code=0.08, repeated=0.02)
    assert Timeline().play(windows) == []


def test_a_change_that_outlasts_a_few_requests_is_a_drift(texts):
    timeline = Timeline()
    assert timeline.play(lasting(texts, 150, 8, 4, prose=1)) == []
    assert [rule for _, rule in timeline.play(lasting(texts, 20, 8, 4, code=1))] == ["RoutingDrift"]


def test_the_favourites_of_a_few_long_requests_are_not_hot_experts():
    random = np.random.default_rng(0)
    requests = random.poisson(3 * random.lognormal(0, 1.2, (400, 6, 256))).astype(float)
    assert Timeline().play(requests[first : first + 5].sum(axis=0) for first in range(395)) == []


def test_a_change_of_mix_is_one_alert_that_ends_when_it_does(texts, warm):
    assert warm.play(texts.windows(60, prose=0.7, code=0.3)) == [(2, "RoutingDrift")]
    finding, drift = warm.firing["RoutingDrift",], warm.verdict.drift
    assert drift.score > drift.threshold
    for layer, expert, before, now in finding.moves:
        assert (now > before) == (texts.kinds["code"][layer, expert] > texts.kinds["prose"][layer, expert])
    assert warm.play(texts.windows(30, 10, prose=0.7, code=0.3)) == []  # hidden by noise, and not over
    assert warm.play(texts.windows(20, prose=1)) == [(2, "resolved", "RoutingDrift")]
    assert warm.play(texts.windows(3, prose=0.7, code=0.3)) == [(2, "RoutingDrift")]  # nothing was poisoned


def test_a_new_kind_stands_out_from_a_noisy_mix(texts):
    timeline = Timeline()
    timeline.play(texts.windows(120, prose=0.45, code=0.45, repeated=0.1))
    changed = texts.windows(3, prose=0.32, code=0.31, repeated=0.07, other=0.3)
    assert timeline.play(changed) == [(2, "RoutingDrift")]


def test_a_burst_neither_fires_nor_blinds(texts, warm):
    assert warm.play([*texts.windows(2, 1000, repeated=1), *texts.windows(40, prose=1)]) == []
    assert warm.play(texts.windows(3, prose=0.7, code=0.3)) == [(2, "RoutingDrift")]


def test_a_lasting_change_becomes_the_new_normal(texts, warm):
    events = warm.play(texts.windows(400, prose=0.5, code=0.5))
    assert events == [(2, "RoutingDrift"), (180, "new normal", "RoutingDrift")]
    assert warm.play(texts.windows(3, prose=0.35, code=0.35, other=0.3)) == [(2, "RoutingDrift")]


def test_slow_drift_fires_and_a_daily_round_does_so_only_once(texts, warm):
    def ramp(start, end):
        return (texts.window(300, prose=1 - part, code=part) for part in np.linspace(start, end, 500))

    warm.thresholds = Thresholds(drift_bits=1, new_normal_s=300)  # so that only the slow test can fire
    events = warm.play([*ramp(0, 0.4), *texts.windows(80, 300, prose=0.6, code=0.4)])
    assert [event[1] for event in events[:2]] == ["RoutingDrift", "new normal"]
    assert warm.play([*ramp(0.4, 0), *ramp(0, 0.4)]) == []


def test_a_pinned_baseline_is_never_replaced(texts, warm):
    counts = np.array(list(texts.windows(30, prose=1)))
    warm.watch = pinned(warm.watch, History(np.arange(30.0), np.arange(counts.shape[1]), counts))
    assert warm.play(texts.windows(300, code=1)) == [(2, "RoutingDrift")]
    assert "pinned" in warm.firing["RoutingDrift",].summary
    assert [event[1:] for event in warm.play(texts.windows(300, prose=1))] == [("resolved", "RoutingDrift")]


def test_a_shift_in_gate_scores_is_a_drift(texts):
    def gated(windows, score):
        return (
            {"counts": each, "gate_sums": each * texts.random.normal(score, 0.002, each.shape)}
            for each in windows
        )

    timeline = Timeline()
    assert timeline.play([*gated(texts.windows(60, prose=1), 0.125), *texts.windows(5, prose=1)]) == []
    assert timeline.play(gated(texts.windows(3, prose=1), 0.14)) == [(2, "RoutingDrift")]
    assert "gate scores" in timeline.firing["RoutingDrift",].summary


@pytest.mark.parametrize(("share", "rule", "window"), [(0.1, "HotExpert", 1), (0, "ExpertWentCold", 2)])
def test_one_expert_is_named_and_no_other(share, rule, window):
    texts, timeline = Texts(layers=6, experts=256), Timeline()
    expert = int(np.abs(texts.kinds["prose"][3] - 0.004).argmin())
    assert (
        timeline.play(with_share(each, 0, 7, 0.1) for each in texts.windows(60, prose=1)) == []
    )  # always hot
    changed = (
        with_share(with_share(each, 0, 7, 0.1), 3, expert, share) for each in texts.windows(20, prose=1)
    )
    assert timeline.play(changed) == [(window, rule, 3, expert)]
    (move,) = timeline.firing[rule, 3, expert].moves
    assert (move.before, move.now) == pytest.approx((0.004, share), abs=0.0005)
    back = (with_share(each, 0, 7, 0.1) for each in texts.windows(9, prose=1))
    assert timeline.play(back) == [(2, "resolved", rule, 3, expert)]


def test_many_cold_experts_are_one_drift(texts, warm):
    lost = np.arange(32) != 5
    assert warm.play(each * lost for each in texts.windows(9, prose=1)) == [(2, "RoutingDrift")]


def test_a_collapse_is_one_alert_and_never_normal(texts, warm):
    def collapsed(counts):
        counts[4] = counts[4].sum() / 4 * (np.arange(32) < 4)
        return counts

    assert warm.play(map(collapsed, texts.windows(250, prose=1))) == [(2, "RouterCollapse")]
    assert "layer 4 uses 4 experts" in warm.firing["RouterCollapse",].summary
    assert warm.play(texts.windows(9, prose=1)) == [(2, "resolved", "RouterCollapse")]


def test_drops_fire_above_their_usual_level_and_are_no_drift(texts):
    def dropping(windows, capacity):
        for demand in windows:
            counts = np.minimum(demand, np.floor(demand.mean() * capacity))
            yield {"counts": counts, "drops": demand - counts}

    timeline = Timeline()
    assert timeline.play(dropping(texts.windows(90, prose=1), 2.5)) == []
    assert timeline.play(dropping(texts.windows(9, prose=1), 1)) == [(2, "TokenDrops")]


def test_missing_layers_and_dense_ones_are_no_change(texts):
    def first_is_dense(windows):
        return (each * (np.arange(len(each)) > 0)[:, None] for each in windows)

    timeline = Timeline()
    timeline.play(first_is_dense(texts.windows(60, prose=1)))
    halves = (
        {"counts": each[4:], "layer_ids": np.arange(4, len(each))} for each in texts.windows(9, prose=1)
    )
    assert timeline.play(halves) == []
    assert timeline.play(first_is_dense(texts.windows(3, code=1))) == [(2, "RoutingDrift")]


def test_a_gateway_of_three_models_is_watched_as_one_layer():
    random, timeline = np.random.default_rng(0), Timeline()

    def decisions(count, *shares):
        return (np.pad(random.multinomial(200, shares), (0, 253))[None].astype(float) for _ in range(count))

    assert timeline.play(decisions(1000, 0.7, 0.2, 0.1)) == []
    assert timeline.play(decisions(9, 0.3, 0.2, 0.5)) == [(2, "RoutingDrift")]


@pytest.mark.parametrize("apart_s", [0.2, 60, 300, 3600])
def test_windows_may_be_any_time_apart(texts, apart_s):
    counts = np.array([*texts.windows(30, prose=1), *texts.windows(4, prose=0.7, code=0.3)])
    history = History(1.8e9 + apart_s * np.arange(len(counts)), np.arange(counts.shape[1]), counts)
    list((test := FileBacktest(history, "m", "", AlertSettings())).run())
    assert [(each["rule"], each["window"]) for each in test.entries] == [("RoutingDrift", 32)]


@pytest.mark.parametrize(("phase", "alerts"), [("prefill", [("RoutingDrift", 12)]), ("decode", [])])
def test_a_few_short_prompts_in_each_span_show_a_drift_as_in_the_demo(texts, phase, alerts):
    """In decode, so few picks could all be of one or two requests."""
    counts = np.array([*texts.windows(10, 4, prose=1), *texts.windows(6, 4, code=1)])
    counts = texts.random.binomial(counts.astype(int), 0.5).astype(float)
    history = History(1.8e9 + 10 * np.arange(len(counts)), np.arange(counts.shape[1]), counts)
    list((test := FileBacktest(history, "m", phase, AlertSettings())).run())
    assert [(each["rule"], each["window"]) for each in test.entries] == alerts


def test_a_restart_at_any_moment_changes_nothing(texts):
    windows = [*texts.windows(20, prose=1), *texts.windows(15, code=1), *texts.windows(9, 1, prose=1)]
    windows += texts.windows(9, prose=1)
    plain, restarted = (Timeline(replace(DEFAULTS, new_normal_s=100)) for _ in range(2))
    events = plain.play(windows)
    assert len(events) >= 2
    assert restarted.play(windows, restarting=True) == events
    assert restarted.verdict.findings == plain.verdict.findings


@pytest.mark.filterwarnings("error")
@given(arrays(float, (14, 2, 8), elements=st.sampled_from([0, 1, 50, 1e4, 1e15])))
def test_any_counts_give_finite_scores(windows):
    timeline = Timeline()
    for counts in windows:
        timeline.play([{"counts": counts, "gate_sums": counts / 8, "drops": counts[::-1] // 9}])
        drift = timeline.verdict.drift
        assert drift is None or np.isfinite([drift.score, drift.threshold, *drift.layer_scores]).all()
