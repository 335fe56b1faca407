"""While the whole fleet sends in real time: how soon a window can be read, and the hot list."""

import itertools
import time
from dataclasses import replace

from benchmarks.common.sending import as_protobuf, in_real_time, over_http
from benchmarks.common.timing import PeakMemory
from benchmarks.speed.table import Row

VIEWS = {
    Row(
        "Live: a window shows in `moe_expert_trace`, at worst", "OTLP, then SQL", goal_s=1
    ): "moe_expert_trace",
    Row("Live: a window shows in the rollups, at worst", "OTLP, then SQL", goal_s=1): (
        "moe_expert_history(span_s = 3600)"
    ),
}
HOTTEST = Row("Live: hottest pairs of the hour", "`/api/routing`", "the same at rest", goal_s=0.075)
PAUSE_S, BUDGET_S, PATIENCE_S = 0.35, 5, 120


def measure(bench):
    if not bench.wants(*VIEWS, HOTTEST):
        return
    collector, fleet = bench.stored.collector, bench.stored.fleet
    hottest, probes = (lambda: collector.hottest(fleet.model, last_s=7200)), itertools.count()

    def in_turns(contender):
        turns = bench.turns(
            lambda: time.sleep(PAUSE_S), contender, rounds=15, budget_s=BUDGET_S, clock=time.perf_counter
        )
        return turns[1]

    def arrival(view):
        """Each is a new sender's first window, of another model."""
        probe = replace(fleet, model="probe", since=int(time.time()), first_sender=next(probes))
        window = probe.window(probe.first_sender, 0)
        expected = collector.picks("probe", "moe_expert_trace") + int(window.counts.sum())
        started = time.perf_counter()
        over_http(collector.url, [[as_protobuf(window)]])
        while collector.picks("probe", view) != expected:
            assert time.perf_counter() < started + PATIENCE_S, "it never showed"
            time.sleep(0.02)
        return time.perf_counter() - started

    (at_rest,) = bench.turns(hottest, rounds=5, clock=time.perf_counter)
    with in_real_time(collector, fleet):
        peak = PeakMemory(collector.process.pid)
        live = in_turns(hottest)
        assert all(report["hot"] for report in live.answers)
        bench.report(HOTTEST, live.median, at_rest.median, peak.read())
        for row, view in VIEWS.items():
            peak.reset()
            delays = in_turns(lambda view=view: arrival(view)).answers
            bench.report(row, max(delays), None, peak.read(), f"of {len(delays)}")
