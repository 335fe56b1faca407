"""The planner beside EPLB, as vLLM or SGLang ships it."""

import itertools
import sys
from pathlib import Path

import numpy as np

from benchmarks.common.eplb import excess, find_eplb, peaks
from benchmarks.common.markdown import row, table
from benchmarks.common.routing import skewed_shares
from moescope_collector.analysis.placement import place
from moescope_collector.files import read_routing

FLAT = [(gpus, 288) for gpus in (8, 16, 32, 48, 72)]  # GPUs, slots, and then nodes and groups
HARD = [(144, 288), (320, 320), (32, 256), (16, 288, 2, 8), (32, 288, 4, 8), (64, 320, 8, 8)]
# Experts, and geometries with no spare slots, one or two slots on a GPU, and many.
OTHER_SIZES = {
    8: [(2, 8), (4, 8), (8, 8), (4, 12), (8, 16)],
    32: [(4, 32), (8, 40), (16, 48), (24, 48), (8, 48, 2, 4)],
    64: [(8, 64), (8, 72), (32, 96), (48, 96), (16, 80, 4, 8)],
    384: [(16, 384), (48, 432), (96, 480), (320, 640), (448, 448)],
}


def ours(counts, gpus, slots, nodes=1, groups=1, current=None):
    return place(counts, gpus, slots, nodes=nodes, groups=groups, current=current)


def read_loads(folder, random):
    """By name, each `[MoE layers, experts]`."""
    if folder:
        files = sorted(folder.glob("*.json")) or sys.exit(f"{folder} has no .json files.")
        totals = {file.stem: read_routing(file, max_spans=1).counts[0] for file in files}
        return {name: counts[counts.any(axis=1)] for name, counts in totals.items()}
    shares = skewed_shares(58, 256, random)

    def changed():
        by_group = random.lognormal(0, 0.1, (58, 8)).repeat(32, axis=1)
        return (shares * by_group * random.lognormal(0, 0.2, shares.shape) * 1e7).round()

    return {f"made-up_{number}": changed() for number in range(3)}


def balance(counts, plan, gpus):
    return (1 / peaks(counts, plan, gpus)).mean()


def describe(gpus, slots, nodes=1, groups=1):
    return f"{gpus} GPUs, {slots} slots" + (f", {groups} groups on {nodes} nodes" if nodes > 1 else "")


def compare(title, cases, geometries, plans):
    """Each case is the name of the load to plan from, and the counts to score on."""
    table(title, "Geometry", "EPLB", "moescope", "Ratio of means", "Worst ratio", "Cases worse")
    for geometry in geometries:
        theirs, mine = np.array(
            [[excess(counts, plan, geometry[0]) for plan in plans[name, geometry]] for name, counts in cases]
        ).T
        ratios = f"{mine.mean() / theirs.mean():.3f}", f"{(mine / theirs).max():.3f}"
        worse = f"{(mine > theirs + 1e-6).sum()} of {len(cases)}"
        row(describe(*geometry), f"{theirs.mean():.5f}", f"{mine.mean():.5f}", *ratios, worse)


def after_a_change(loads, plans, eplb):
    table(
        "After a change of traffic, from EPLB's plan for one file to each other file",
        *("Geometry", "Changes", "Share of EPLB's gain", "Least", "Moves over EPLB's", "Most", "Under 90%"),
    )
    for geometry in [FLAT[0], FLAT[2], FLAT[4]]:
        figures, short = [], []
        for old, new in itertools.permutations(loads, 2):
            counts, current = loads[new], plans[old, geometry][0]
            theirs, mine = (planner(counts, *geometry, current=current) for planner in (eplb, ours))
            before, *after = (balance(counts, plan, geometry[0]) for plan in (current, theirs, mine))
            share = (after[1] - before) / (after[0] - before)
            figures.append((share, (mine != current).sum() / (theirs != current).sum()))
            short += [f"{share:.0%} of {after[0] - before:.3f}"] * int(share < 0.9)
        shares, moves = np.array(figures).T
        cells = (f"{each:.1%}" for each in (shares.mean(), shares.min(), moves.mean(), moves.max()))
        row(describe(*geometry), len(figures), *cells, ", ".join(short) or "none")


def other_loads(eplb, random):
    kinds = {
        "skewed": lambda shape: random.lognormal(10, 0.8, shape),
        "nearly uniform": lambda shape: random.normal(1e4, 100, shape),
        "uniform": np.ones,
        "one huge expert": lambda shape: random.lognormal(5, 0.3, shape) + 1e6 * (np.arange(shape[1]) == 1),
        "many zeros": lambda shape: random.lognormal(10, 1, shape) * (random.random(shape) < 0.3),
        "tiny counts": lambda shape: random.poisson(1.5, shape),
    }
    table("Excess load on made-up loads of 8 to 384 experts", "Load", "EPLB", "moescope", "Worse at")
    for kind, draw in kinds.items():
        figures, worse = [], []
        for experts, geometries in OTHER_SIZES.items():
            counts = draw((16, experts)).round().astype(float)
            counts = counts[counts.any(axis=1)]
            for geometry in geometries:
                theirs, mine = (excess(counts, each(counts, *geometry), geometry[0]) for each in (eplb, ours))
                figures.append((theirs, mine))
                worse += [f"{describe(*geometry)} (+{mine - theirs:.4f})"] * int(mine > theirs + 1e-6)
        row(kind, *(f"{each:.4f}" for each in np.mean(figures, axis=0)), "; ".join(worse) or "none")


def add_options(parser):
    parser.add_argument("--engine", type=Path, help="placement: where vLLM 0.36 or SGLang is installed")


def measure(options):
    engine, eplb = find_eplb(options.engine) or sys.exit("Found neither vLLM nor SGLang. Give --engine.")
    random = np.random.default_rng(options.seed)
    loads = read_loads(options.routing and options.routing / "deepseek_v3", random)
    print(f"\nEPLB from {engine}; loads: {', '.join(loads)}")
    plans = {
        (name, geometry): (eplb(counts, *geometry), ours(counts, *geometry))
        for name, counts in loads.items()
        for geometry in FLAT + HARD
    }
    compare("Excess load (max/mean - 1) on the file planned from", list(loads.items()), FLAT + HARD, plans)
    pairs = itertools.permutations(loads, 2)
    others = [(old, loads[new]) for old, new in pairs if old.partition("_")[0] == new.partition("_")[0]]
    if others:
        compare("Excess load on another file of the same phase", others, FLAT + HARD, plans)
    if len(loads) > 1:
        after_a_change(loads, plans, eplb)
    other_loads(eplb, random)
