"""TelemetryBroken, GpuImbalance, SlowRank and blame, with no store."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moescope_collector.alerts.backtest import Backtest
from moescope_collector.alerts.judging import memory
from moescope_collector.alerts.judging.monitor import Monitor
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.blame import Push, blame_requests, blame_tenants
from moescope_collector.analysis.history import Span
from moescope_collector.analysis.rules.fleet import senders
from moescope_collector.analysis.rules.fleet.imbalance import GpuLoad, judge_balance, watch_balance
from moescope_collector.analysis.rules.fleet.senders import Report
from moescope_collector.analysis.rules.fleet.short_spans import short_span_starts
from moescope_collector.analysis.rules.fleet.slow_rank import judge_ranks, watch_ranks
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_schema.balance import balance

LIMITS = Thresholds()
START_S, END_S = 1000, 3000


def rank(number=0, replica="a", start=START_S, end=END_S, last="recording", every=10, **fields):
    """The windows of one rank, which is killed at `end` unless its last state says otherwise."""
    fields = {"ranks": 1, "tokens": 100, "window_s": every} | fields
    reports = [Report(replica, number, end_s + number % 10, **fields) for end_s in range(start, end, every)]
    return [*reports[:-1], reports[-1]._replace(state=last)]


def replica(name, ranks=4, **fields):
    return [report for number in range(ranks) for report in rank(number, name, ranks=ranks, **fields)]


def alerts(reports, delay_s=lambda report: 0, deaf=range(0)):
    monitor = Monitor("m", memory.Memory(0), AlertSettings())
    test, waiting = Backtest(monitor, AlertSettings()), sorted(reports, key=lambda each: each.end_s)
    for now_s in range(START_S + 10, END_S, 10):
        if now_s not in deaf:
            monitor.hear([each for each in waiting if each.end_s + delay_s(each) <= now_s], now_s)
            waiting = [each for each in waiting if each.end_s + delay_s(each) > now_s]
            test.evaluate(now_s, now_s)
    return test.entries


QUIET = {
    "no traffic": replica("a", tokens=0),
    "a clean shutdown": replica("a", end=1500, last="closed"),
    "one goodbye for all": rank(0, end=1500, last="closed", ranks=2) + rank(1, end=1500, ranks=2),
    "one rank after another": [each for n in range(4) for each in rank(n, start=START_S + 60 * n, ranks=4)],
    "a slow load": rank(0, ranks=2, end=1600, tokens=0) + replica("a", 2, start=1600),
    "a restart": replica("a", end=1500, last="closed") + replica("a", start=1700),
    "a quick restart after a kill": replica("a", end=1500) + replica("a", start=1540),
    "a deploy that kills": replica("a", end=1800, revision="1") + replica("b", start=1400, revision="2"),
    "a restart under a new name": replica("a", end=1500) + replica("b", start=1520),
    "fewer replicas": replica("a") + replica("b", end=1500, last="closed"),
    "a drain and a kill": replica("a")
    + replica("b", end=1500)
    + replica("b", start=1500, end=1520, tokens=0),
    "fewer ranks": replica("a", 4, end=1500) + replica("a", 2, start=1500),
    "long windows": replica("a", every=120),
    "a script's one window": rank(end=START_S + 1, has_audit=False),
    "plain metrics": rank(end=1500, window_s=0, has_audit=False, ranks=8),
}


@pytest.mark.parametrize("reports", QUIET.values(), ids=QUIET)
def test_ordinary_life_pages_nobody(reports):
    assert alerts(reports) == []


def test_late_windows_and_our_own_outage_page_nobody():
    assert alerts(replica("a"), delay_s=lambda report: 40 * (report.end_s > 1500) * (report.rank % 2)) == []
    assert (
        alerts(replica("a"), lambda each: max(0, 2030 - each.end_s) * (each.end_s > 1500), range(1500, 2000))
        == []
    )


@pytest.mark.parametrize(
    ("reports", "summary", "fired_s", "resolution"),
    [
        (
            rank(ranks=16),
            "reports from 1 of 16 ranks, and not from ranks 1, 2, 3, 4, 5, 6, 7, 8 and more",
            1110,
            None,
        ),
        (rank(ranks=2) + rank(1, ranks=2, end=1500), "1 of 2 ranks, and not from rank 1", 1560, None),
        (replica("a", end=1500) + replica("b"), "Replica a has gone silent", 1560, "gone for good"),
        (replica("a", end=1400) + replica("a", start=1400, end=1500, tokens=0), "silent", 1560, "for good"),
        (replica("a", end=1500) + replica("a", start=1800), "has gone silent", 1560, "back to normal"),
        (replica("a", end=1500) + replica("b", start=1800), "has gone silent", 1560, "taken its place"),
        (
            rank(end=1500, last="fault", problem="no memory"),
            "counting on rank 0: no memory",
            1490,
            "gone for good",
        ),
        (
            rank(end=1500, audit_failure="ids") + rank(start=1500),
            "audit on rank 0: ids",
            1010,
            "back to normal",
        ),
    ],
)
def test_broken_telemetry_is_one_alert(reports, summary, fired_s, resolution):
    [entry] = alerts(reports)
    assert (summary in entry["summary"], entry["window"]) == (True, fired_s)
    assert entry["resolution"] is None if resolution is None else resolution in entry["resolution"]


def test_one_new_replica_excuses_only_one_that_died():
    reports = replica("a", end=1500) + replica("b", end=1500) + replica("c", start=1500)
    assert [entry["replica"] for entry in alerts(reports)] == ["b"]


@given(st.lists(st.tuples(st.floats(0, 9.99), st.sampled_from([1, 2, 10])), min_size=1, max_size=8))
def test_a_span_is_complete_exactly_when_its_last_window_is_in(ranks):
    reports = [
        Report("a", number, 1000 + offset_s + count * window_s, window_s)
        for number, (offset_s, window_s) in enumerate(ranks)
        for count in range(-10, 30)
    ]
    last_s = max(each.end_s for each in reports if each.end_s < 1020)
    for now_s, is_complete in ((last_s - 1e-3, False), (last_s, True)):
        arrived = sorted((each for each in reports if each.end_s <= now_s), key=lambda each: each.end_s)
        awaited = senders.awaited(senders.hear({}, arrived, 0, now_s), 0, now_s)
        assert (senders.complete_until_s(awaited, now_s) >= 1020 - 1e-9) >= is_complete
        assert senders.complete_until_s(awaited, now_s) < 1020 or is_complete


def balance_findings(spans):
    """Each span is a number of picks, and the shares of 8 GPUs. Gives what is confirmed after each."""
    random, watch, confirmed = np.random.default_rng(0), None, []
    for picks, shares in spans:
        loads = random.multinomial(picks, np.array(shares) / sum(shares), size=6)
        watch = watch_balance(watch, [GpuLoad("a", balance(loads), loads.sum(axis=0).tolist())], LIMITS)
        confirmed.append([each for each in judge_balance({"a": watch}) if each.is_confirmed])
    return confirmed


@pytest.mark.parametrize("shares", [[1] * 8, [3] + [1] * 7])
def test_a_quiet_night_is_no_imbalance_and_neither_is_one_that_was_always_there(shares):
    volumes = [100_000] * 30 + [60] * 100 + np.random.default_rng(0).integers(40, 5000, 1000).tolist()
    assert not any(balance_findings([(picks, shares) for picks in volumes]))


def test_lost_balance_fires_clears_and_in_the_end_is_normal():
    even, skewed = (20_000, [1] * 8), (20_000, [1.5] + [1] * 7)
    found = balance_findings([even] * 20 + [skewed] * 5 + [even] * 5 + [skewed] * 220)
    assert [span for span, each in enumerate(found) if each] == [*range(22, 27), *range(32, 210)]
    assert (found[22][0].value, found[209][0].is_new_normal) == (pytest.approx(0.71, abs=0.01), True)


@pytest.mark.parametrize(
    ("times_us", "fields", "blamed"),
    [
        ([300, 300, 300, 0.6], {}, {3: "arrives late"}),
        ([300, 700, 310, 290], {}, {1: "slower than its tokens explain"}),
        ([300, 0.6], {}, {0: "or else it waits"}),
        ([300, 330, 270, 350], {}, {}),
        ([300, 700, 300, 300], {"tokens": [10, 25, 10, 10]}, {}),
        ([300, 100, 300, 300], {"tokens": [90, 10, 90, 90]}, {}),
        ([300, 700, 300, 300], {"served": [10, 25, 10, 10]}, {}),
        ([300, 300, 900, 900], {"stage": [0, 0, 30, 30]}, {}),
        ([300, 300, 300, float("nan")], {}, {}),
    ],
)
def test_a_rank_is_blamed_for_the_time_that_its_tokens_do_not_explain(times_us, fields, blamed):
    reports = [
        Report("a", n, 0, ranks=len(times_us), steps=1, step_us=us, tokens=10)._replace(
            **{key: values[n] for key, values in fields.items() if key != "served"}
        )
        for n, us in enumerate(times_us)
    ]
    suspects, loads = {}, [GpuLoad("a", 1, fields.get("served", []))]
    for _ in range(3):
        assert not any(each.is_confirmed for each in judge_ranks(suspects, LIMITS))
        suspects = watch_ranks(suspects, reports, loads, LIMITS)
    found = {each.subject["rank"]: each for each in judge_ranks(suspects, LIMITS)}
    assert found.keys() == blamed.keys()
    assert all(words in found[n].summary and found[n].is_confirmed for n, words in blamed.items())


def test_a_rank_with_short_windows_is_judged_by_all_of_them():
    reports = [
        Report("a", n, at, ranks=3, steps=1, step_us=300 if (n, at) == (1, 49) else 100, tokens=10)
        for at in range(50)
        for n in range(3)
    ]
    assert watch_ranks({}, reports, [], LIMITS) == {}


@pytest.mark.parametrize(
    ("window_s", "ranks", "fields", "spans"),
    [
        (0.2, 1, {}, 50),
        (1, 4, {}, 10),
        (0.2, 1, {"tokens": 300}, 12),
        (0.2, 1, {"steps": 100}, 0),  # a few requests that decode
        (2, 1, {}, 0),
    ],
)
def test_short_windows_with_much_traffic_are_spans_of_their_own(window_s, ranks, fields, spans):
    fields = {"tokens": 2000, "steps": 2} | fields
    count = round(10 / window_s) * ranks
    reports = [Report("a", n % ranks, 1000 + n * window_s / ranks, window_s, **fields) for n in range(count)]
    assert len(short_span_starts(reports)) == spans


def test_noisy_times_in_a_large_replica_blame_nobody():
    random, suspects = np.random.default_rng(0), {}
    for _ in range(100):
        times_us = random.lognormal(5, 0.25, 256)
        reports = [
            Report("a", n, 0, ranks=256, steps=1, step_us=us, tokens=10) for n, us in enumerate(times_us)
        ]
        suspects = watch_ranks(suspects, reports, [], LIMITS)
        assert not any(each.is_confirmed for each in judge_ranks(suspects, LIMITS))


@pytest.mark.parametrize(
    ("now", "first"),
    [
        ({"big": (700, -70), "odd": (200, 70), "small": (100, 40)}, "small"),  # its text changed
        ({"big": (1400, -140), "odd": (400, 140), "small": (200, 80)}, "small"),  # and all doubled
        ({"big": (700, -70), "odd": (600, 210), "small": (100, 0)}, "odd"),  # it grew
        ({"odd": (200, 70), "small": (100, 0)}, "big"),  # it left
        ({"big": (700, -70), "odd": (200, 70), "small": (100, 0), "new": (50, 30)}, "new"),
    ],
)
def test_the_tenant_that_changed_is_blamed_alone(now, first):
    before = {"big": (700, -70), "odd": (200, 70), "small": (100, 0)}
    pushes = [
        Push(period is now, name, "", *each) for period in (before, now) for name, each in period.items()
    ]
    assert [(each.tenant, each.share_of_change) for each in blame_tenants(pushes, 1)] == [(first, 1)]


def test_an_ordinary_request_of_the_blamed_tenant_is_not_named():
    pushes = [Push(True, "t", *each) for each in (("", 1000, 500), ("ordinary", 50, 1), ("looping", 20, 15))]
    assert [each.request_id for each in blame_requests(pushes, blame_tenants(pushes, 1))] == ["looping"]


def test_a_memory_comes_back_as_it_was_stored():
    monitor, random = Monitor("m", memory.Memory(0), AlertSettings()), np.random.default_rng(0)
    for start_s in range(1000, 1200, 10):
        reports = [
            Report("a", n, start_s + n, ranks=3, tokens=9, steps=1, step_us=1 + 9 * (n == 1))
            for n in range(3)
        ]
        counts = random.multinomial(10_000, [0.1] * 10 if start_s < 1150 else [0.19, 0.01] * 5, size=2)
        monitor.hear(reports, start_s + 10)
        monitor.judge_step(start_s, reports, [("decode", Span(start_s, np.arange(2), counts * 1.0))], [])
        monitor.judge_gpus(
            [GpuLoad("a", 0.9 if start_s < 1150 else 0.5, [5, 5], at) for at in (start_s - 10, start_s)]
        )
    again = Monitor("m", memory.from_bytes(memory.to_bytes(monitor.memory)), AlertSettings())
    sightings = again.take_sightings(1200)
    assert sightings == monitor.take_sightings(1200)
    assert {each.finding.rule for each in sightings} >= {"SlowRank", "GpuImbalance"}
    assert vars(again.memory) | {"routed": None} == vars(monitor.memory) | {"routed": None}


def test_a_memory_that_the_first_release_stored_goes_on_with_no_warm_up():
    """It is that of the test above."""
    stored = memory.from_bytes(Path(__file__).with_name("rule-memory-1.zip").read_bytes())
    monitor = Monitor("m", stored, AlertSettings())

    def firing(now_s):
        return {each.finding.rule for each in monitor.take_sightings(now_s) if each.finding.is_confirmed}

    assert firing(1200) == {"RoutingDrift", "SlowRank", "GpuImbalance"}
    for start_s in range(1200, 1230, 10):
        assert "RoutingDrift" in firing(start_s)
        assert monitor.judge_routing("decode", Span(start_s, np.arange(2), np.full((2, 10), 1000.0)), start_s)
    assert "RoutingDrift" not in firing(1230)
