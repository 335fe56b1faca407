"""Planning a placement, beside EPLB."""

import time
from functools import partial

import numpy as np

from benchmarks.common.eplb import excess, find_eplb
from benchmarks.common.markdown import progress
from benchmarks.common.routing import skewed_shares
from benchmarks.common.services import empty_collector
from benchmarks.speed.table import Row
from moescope_collector.analysis.placement import place


def measure(bench):
    size, random = bench.workload, np.random.default_rng(bench.seed)
    gpus, slots = size.plan_size
    before = (skewed_shares(size.layers, size.experts, bench.seed) * 1e7).round()
    counts = (before * random.lognormal(0, 0.25, before.shape)).round()
    engine, eplb = find_eplb(bench.engine) or (None, None)
    if not eplb:
        progress("  Found neither vLLM nor SGLang, so plans have no baseline. Give --engine.")
    baseline = f"{engine}'s EPLB" if eplb else ""

    def compare(row, ours, options, **timing):
        theirs = eplb and partial(eplb, counts, gpus, slots, **options)
        bench.compare(row, ours, theirs, check=holds_every_expert, note=quality, rounds=15, **timing)

    def quality(*plans):
        return "excess load " + " / ".join(f"{excess(counts, np.asarray(plan), gpus):.2g}" for plan in plans)

    def holds_every_expert(plan):
        return np.shape(plan) == (size.layers, slots) and all(len(set(row)) == size.experts for row in plan)

    current = np.asarray((eplb or place)(before, gpus, slots), np.int64)
    for row, options in {
        Row("Plan from scratch, CPU", "`place()`", baseline, goal_ratio=1 / 3): {},
        Row("Plan with groups on 2 nodes, CPU", "`place()`", baseline): {"nodes": 2, "groups": 4},
        Row("Rebalance, CPU", "`place()`", baseline): {"current": current},
    }.items():
        compare(row, partial(place, counts, gpus, slots, **options), options, clock=time.process_time)
    with empty_collector() as collector:

        def post(**request):
            answer = collector.post("/api/plans", counts=counts.tolist(), gpus=gpus, slots=slots, **request)
            return answer.json()["physical_to_logical_map"]

        compare(Row("Plan, with its report", "HTTP API", baseline), post, {}, server=collector.process)
        row, rebalance = Row("Rebalance, with its report", "HTTP API", baseline), {"current": current}
        compare(row, partial(post, current=current.tolist()), rebalance, server=collector.process)
