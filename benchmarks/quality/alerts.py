"""False alarms and delays of the rules, through `backtest`, beside a chi-square test and fixed thresholds."""

import json
from itertools import combinations, permutations
from pathlib import Path

import numpy as np

from benchmarks.common.markdown import row, table
from benchmarks.common.routing import skewed_shares
from moescope_collector.alerts.backtest import FileBacktest
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.analysis.divergence import entropy, shares
from moescope_collector.analysis.history import History

BEFORE, AFTER, REPEATS = 120, 12, 5
FIXED_BITS = (0.002, 0.02)
IN_A_ROW = 2
REPEATED = "repeated"


def ours(counts):
    history = History(np.arange(len(counts)) * 10.0, np.arange(counts.shape[1]), counts)
    backtest = FileBacktest(history, "bench", "", AlertSettings())
    list(backtest.run())
    return backtest.entries


def peers(counts):
    """The windows at which each starts to fire. Each sets a window against the 120 before it."""
    counts = counts[:, counts.any(axis=(0, 2))]
    over, baseline = [], counts[:8].sum(axis=0)
    for index, window in enumerate(counts[8:], 8):
        before, now = shares(baseline), shares(window)
        pooled = shares(baseline + window)
        picks = 1 / (1 / window.sum(axis=1) + 1 / baseline.sum(axis=1))
        chi_square = (picks * ((now - before) ** 2 / np.maximum(pooled, 1e-12)).sum(axis=1)).sum()
        freedom = np.count_nonzero(pooled) - len(pooled)
        critical = freedom * (1 - 2 / (9 * freedom) + 2.326 * np.sqrt(2 / (9 * freedom))) ** 3  # p = 0.01
        bits = (entropy((before + now) / 2) - (entropy(before) + entropy(now)) / 2).mean()
        over.append([chi_square > critical, *(bits > limit for limit in FIXED_BITS)])
        baseline = baseline + window - (counts[index - BEFORE] if index >= BEFORE else 0)
    firing = np.lib.stride_tricks.sliding_window_view(over, IN_A_ROW, axis=0).all(axis=2)
    starts = np.diff(firing.astype(int), axis=0, prepend=0) > 0
    return [np.flatnonzero(each) + 7 + IN_A_ROW for each in starts.T]


def windows(pools, mix, volumes, random):
    """Each is the sum of requests drawn at random."""
    chances = np.concatenate(
        [np.full(len(pools[kind]), part / len(pools[kind])) for kind, part in mix.items()]
    )
    requests = np.concatenate([pools[kind] for kind in mix])
    return np.tensordot(random.multinomial(volumes, chances).astype(float), requests, 1)


def steady(families, random):
    for pools in families:
        kinds = [kind for kind in pools if kind != REPEATED]
        mixes = [{kind: 1} for kind in pools] + [dict.fromkeys(pair, 0.5) for pair in combinations(kinds, 2)]
        for mix in [*mixes, dict.fromkeys(pools, 1 / len(pools))]:
            yield windows(pools, mix, random.integers(10, 201, 2000), random)
            yield windows(pools, mix, np.rint(105 + 95 * np.sin(np.arange(2000) / 40)).astype(int), random)


def changes(families, random, part, *, to_repeated, from_mix=False):
    for pools in families:
        for first, second in permutations(pools, 2):
            if first != REPEATED and (second == REPEATED) == to_repeated:
                kinds = [kind for kind in pools if kind not in (second, REPEATED)] if from_mix else [first]
                mix = dict.fromkeys(kinds, 1 / len(kinds))
                changed = {kind: each * (1 - part) for kind, each in mix.items()} | {second: part}
                for _ in range(REPEATS):
                    halves = (
                        windows(pools, mix, [100] * BEFORE, random),
                        windows(pools, changed, [100] * AFTER, random),
                    )
                    yield np.concatenate(halves), lambda entry: to_repeated or entry["rule"] == "RoutingDrift"


def hot_experts(distributions, random):
    for usual in distributions:
        for picks in (10_000, 1_000_000):
            layer = int(random.choice(np.flatnonzero(usual.any(axis=1))))
            expert, hot = int(np.abs(usual[layer] - 0.004).argmin()), usual.copy()
            hot[layer] *= 0.9 / (1 - usual[layer, expert])
            hot[layer, expert] = 0.1
            counts = random.poisson(np.repeat([usual, hot], [BEFORE, AFTER], axis=0) * picks).astype(float)
            wanted = {"rule": "HotExpert", "layer": layer, "expert": expert}
            yield counts, lambda entry, wanted=wanted: wanted.items() <= entry.items()


def detection(title, runs, within):
    """A run counts if it is silent before the change and fires in time, with no alert but the right one."""
    caught, total, slowest = np.zeros(2 + len(FIXED_BITS), int), 0, 0
    for counts, is_right in runs:
        entries = ours(counts)
        starts = [[each["window"] for each in entries] if all(map(is_right, entries)) else [], *peers(counts)]
        caught += [len(each) > 0 and BEFORE <= each[0] < BEFORE + within for each in starts]
        total, slowest = total + 1, max(slowest, entries[0]["window"] - BEFORE + 1 if entries else np.inf)
    row(f"{title}: caught within {within}, of {total}", f"{caught[0]} (slowest: {slowest})", *caught[1:])


def made_up(random):
    usual, pools = np.log(skewed_shares(24, 32, random)), {}
    for kind, apart in {"a": 0.45, "b": 0.45, "c": 0.45, REPEATED: 2}.items():
        weights = np.exp(usual + random.normal(0, apart, usual.shape) + random.normal(0, 0.3, (150, 24, 32)))
        pools[kind] = random.multinomial(8 * random.integers(32, 224, (150, 1)), shares(weights)).astype(
            float
        )
    return [pools], [skewed_shares(58, 256, random)]


def real(folder):
    families = [
        {file.stem: np.load(file)["request_counts"].astype(float) for file in sorted(family.glob("*.npz"))}
        for family in sorted({file.parent for file in folder.glob("*/*.npz")})
    ]
    files = sorted(folder.glob("deepseek_v3/*.json"))
    return families, [
        shares(np.array(json.loads(file.read_text())["logical_count"], float)) for file in files
    ]


def add_options(parser):
    parser.add_argument(
        "--routing",
        type=Path,
        metavar="FOLDER",
        help="alerts, placement: real routing, as MODEL/KIND.npz with request_counts [requests, layers, "
        "experts], and deepseek_v3/PHASE_*.json with logical_count. Without it, routing is made up",
    )


def measure(options):
    random = np.random.default_rng(options.seed)
    families, distributions = real(options.routing) if options.routing else made_up(random)
    fixed = (f"Fixed, {bits} bits" for bits in FIXED_BITS)
    table("Alerts, with default settings", "Traffic", "moescope", "Chi-square, p < 0.01", *fixed)
    alarms = np.array([[len(ours(counts)), *map(len, peers(counts))] for counts in steady(families, random)])
    noisy = (f"{each.sum()}, in {np.count_nonzero(each)} runs" for each in alarms.T)
    row(f"Steady: alerts in {len(alarms)} runs of 2,000 windows", *noisy)
    detection("30% another kind", changes(families, random, 0.3, to_repeated=False), 3)
    detection("The same, from a mix", changes(families, random, 0.3, to_repeated=False, from_mix=True), 3)
    detection("10% one token repeated", changes(families, random, 0.1, to_repeated=True), 6)
    detection("One expert from 0.4% to 10%", hot_experts(distributions, random), 2)
