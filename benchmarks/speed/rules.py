"""The CPU time of one evaluation of the alert rules, with ClickHouse's and without the rollups'."""

import statistics

from benchmarks.speed.table import Row

BASELINE = "only summing the span's raw rows"
STEADY = Row("Evaluate the rules, CPU", "collector", BASELINE, goal_s=0.1)
FIRING = Row("Evaluate, and explain new alerts, CPU", "collector", BASELINE, goal_s=0.1)


def measure(bench):
    if not bench.wants(STEADY, FIRING):
        return
    *steady, last = bench.stored.evaluations
    assert not any(each.firing for each in steady), "an alert fired on steady traffic"
    raw_s = statistics.median(each.raw_sum_s for each in steady)
    cpu_s = statistics.median(each.cpu_s for each in steady)
    bench.report(STEADY, cpu_s, raw_s, steady[-1].peak_bytes)
    assert any(alert.details.get("tenants") for alert in last.firing), "no alert names the tenants"
    bench.report(FIRING, last.cpu_s, raw_s, last.peak_bytes)
