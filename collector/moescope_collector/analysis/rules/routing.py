"""RoutingDrift, HotExpert, ExpertWentCold, RouterCollapse and TokenDrops: one span at a time."""

from dataclasses import dataclass, replace

import numpy as np

from moescope_collector.analysis.divergence import PICKS, Difference, Noise, tally, volume
from moescope_collector.analysis.history import History, Span
from moescope_collector.analysis.rules import experts
from moescope_collector.analysis.rules.baseline import Baseline, Normals, Sample
from moescope_collector.analysis.rules.drift import Drift, DriftScore, slow_drift, sudden_drift
from moescope_collector.analysis.rules.episodes import (
    COLLAPSE,
    DRIFT,
    DROPS,
    Episodes,
    advance,
    age_s,
    as_new_normal,
    firing,
    is_undecided,
    is_waiting,
    key,
)
from moescope_collector.analysis.rules.experts import Cells, Scene
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.analysis.rules.watch import Watch

FEWEST_PICKS, PICKS_PER_EXPERT = 100, 8  # in each layer of a sample
NOISY_BITS, NOISY_SPANS = 0.01, 12  # a sample this noisy holds few requests, and waits so long for more
PENDING_S = 120  # what is still too small to fire after this long is learnt
CLEAR_EXCESS = 3  # times its noise, for a sum of quiet spans to stay pending for longer


@dataclass(frozen=True, eq=False)
class Verdict:
    watch: Watch
    findings: list[Finding]
    drift: DriftScore | None = None  # None while warming up, or with too little traffic


def judge(watch: Watch | None, span: Span, thresholds: Thresholds, phase: str = "") -> Verdict:
    if watch is None or not _fits(watch, span):
        watch = Watch(span.layer_ids, span.counts.shape[1])
    sample = _with_waiting(watch, span)
    if not _is_enough(sample, watch.baseline):
        return Verdict(replace(watch, waiting=sample), _findings(watch))
    watch = replace(watch, waiting=None)
    if (baseline := watch.baseline) is None:
        normals = watch.normals or Normals(sample.tally[None])
        return Verdict(replace(watch, baseline=Baseline.start(sample), normals=normals), [])
    difference = Difference.between(baseline.tally, sample.tally)
    if not baseline.is_warm:
        return Verdict(replace(watch, baseline=baseline.learn(sample, difference)), [])

    noise, scene = baseline.noise(), Scene(watch.layer_ids, phase, baseline, sample, difference, thresholds)
    drift = sudden_drift(scene, noise, difference)
    findings = _sudden(watch, scene, noise, drift)
    episodes = advance(watch.episodes, findings, span.start_s, drift.floor, baseline.patience)
    if firing(episodes, COLLAPSE) and not firing(watch.episodes, DRIFT):  # one change is one alert
        episodes = tuple(each for each in episodes if each.finding.rule != DRIFT)
    if firing(episodes):
        watch, accepted = _during_incident(watch, episodes, scene, span.start_s)
        return Verdict(watch, _findings(watch) + accepted, drift.score)
    # The baseline stands still while anything is pending, and catches up if nothing comes of it.
    learner = watch.successor if watch.successor and not firing(watch.episodes) else baseline
    learnt = learner.learn(sample, difference, trust=1 / max(drift.excess, 1))
    may_fire = any(map(is_undecided, episodes)) and (sample.spans == 1 or drift.excess > CLEAR_EXCESS)
    may_fire |= any(is_waiting(each, baseline.patience) for each in episodes)
    if may_fire or (episodes and age_s(episodes, span.start_s) < PENDING_S):
        watch = replace(watch, episodes=episodes, successor=learnt)
        return Verdict(watch, _findings(watch), drift.score)
    watch = replace(watch, episodes=(), baseline=learnt, successor=None)
    return _with_slow_drift(watch, learnt, drift, thresholds, span.start_s)


def pinned(watch: Watch, history: History) -> Watch:
    """The long baseline becomes this traffic, and stays so. One of another shape is ignored."""
    if not (len(history) and _fits(watch, history[0])):
        return watch
    empty = replace(watch, waiting=None)
    total = sum(_with_waiting(empty, history[index]).tally for index in range(len(history)))
    return replace(watch, normals=Normals(np.asarray(total)[None], is_pinned=True))


def _fits(watch: Watch, span: Span) -> bool:
    return span.counts.shape[1] == watch.experts and set(span.layer_ids.tolist()) <= set(
        watch.layer_ids.tolist()
    )


def _with_waiting(watch: Watch, span: Span) -> Sample:
    """Over all the watch's layers, which are in order."""
    layers, rows = len(watch.layer_ids), np.searchsorted(watch.layer_ids, span.layer_ids)
    total, drops = np.zeros((3, layers, watch.experts)), np.zeros(layers)
    total[:, rows] = tally(span)
    if span.drops is not None:
        drops[rows] = span.drops.sum(axis=1)
    if watch.waiting:
        return Sample(total + watch.waiting.tally, drops + watch.waiting.drops, watch.waiting.spans + 1)
    return Sample(total, drops)


def _is_enough(sample: Sample, baseline: Baseline | None) -> bool:
    """At night one request would be a whole sample, and a single request can look like anything."""
    picks = sample.tally[PICKS]
    in_use = np.count_nonzero((baseline.tally[PICKS] if baseline else picks).any(axis=0))
    usual = baseline.usual_volume if baseline else 0.0
    if (
        baseline
        and baseline.is_warm
        and sample.spans < NOISY_SPANS
        and baseline.noise_bits(picks) > NOISY_BITS
    ):
        return False
    return volume(picks) >= max(FEWEST_PICKS, PICKS_PER_EXPERT * int(in_use), usual / 8)


def _sudden(watch: Watch, scene: Scene, noise: Noise, drift: Drift) -> list[Finding]:
    """What this sample shows. A few experts are named, and the rest of the model is judged without them."""
    held = _firing_cells(watch)
    hot, cold = experts.hot_and_cold(scene, held)
    is_broad = np.count_nonzero(hot | cold) > experts.SINGLE_EXPERTS
    named: Cells = (hot | cold) & held
    if not is_broad and (hot | cold).any():
        named |= cold | (hot & experts.stand_out(scene.difference))
    rest = drift
    if named.any():
        others = Difference.between(scene.baseline.tally * ~named, scene.sample.tally * ~named)
        rest = sudden_drift(scene, noise, others)
    if is_broad:  # too many to name, however small a part of the model they are
        rest = rest._replace(floor=min(rest.floor, rest.difference.bits))

    is_drifting, has_collapsed = (bool(firing(watch.episodes, rule)) for rule in (DRIFT, COLLAPSE))
    if is_drifting and watch.successor:  # at a low volume, being within the noise does not mean being back
        from_incident = Difference.between(watch.successor.tally, scene.sample.tally)
        has_drifted = rest.is_over or from_incident.bits < scene.difference.bits
    else:
        has_drifted = rest.excess > 1 and rest.difference.bits > rest.floor / 4
    collapse = experts.collapse(scene, is_held=has_collapsed) if drift.excess > 1 or has_collapsed else None
    if rest.is_over or is_drifting or collapse:
        named &= held
    findings = (
        rest.finding(watch.layer_ids) if has_drifted else None,
        collapse,
        experts.token_drops(scene, is_held=bool(firing(watch.episodes, DROPS))),
    )
    return [*filter(None, findings), *experts.expert_findings(scene, hot & named, cold & named)]


def _firing_cells(watch: Watch) -> Cells:
    cells = np.zeros((len(watch.layer_ids), watch.experts), bool)
    for episode in firing(watch.episodes):
        if subject := episode.finding.subject:
            cells[np.searchsorted(watch.layer_ids, subject["layer"]), int(subject["expert"])] = True
    return cells


def _during_incident(
    watch: Watch, episodes: Episodes, scene: Scene, now_s: float
) -> tuple[Watch, list[Finding]]:
    """Only the baseline's successor learns. It takes over if the change lasts, unless that is a collapse."""
    sample, successor = scene.sample, watch.successor
    if not (successor and firing(watch.episodes)):
        successor = Baseline.start(sample)
    elif not all(each.missed for each in firing(episodes)):
        successor = successor.learn(sample, Difference.between(successor.tally, sample.tally))
    has_lasted = successor.is_warm and age_s(firing(episodes), now_s) >= scene.thresholds.new_normal_s
    if not has_lasted or firing(episodes, COLLAPSE):
        return replace(watch, episodes=episodes, successor=successor), []
    assert watch.normals
    normals, slow = watch.normals.accept(successor.tally), watch.slow_episodes
    if normals.is_pinned:  # a drift from it goes on firing
        drifts = firing(episodes, DRIFT)
        slow, episodes = slow or drifts, tuple(each for each in episodes if each not in drifts)
    else:
        slow, episodes = (), episodes if firing(episodes, DRIFT) else episodes + slow
    watch = replace(
        watch, baseline=successor, successor=None, normals=normals, episodes=(), slow_episodes=slow
    )
    return watch, as_new_normal(episodes)


def _with_slow_drift(
    watch: Watch, baseline: Baseline, sudden: Drift, thresholds: Thresholds, now_s: float
) -> Verdict:
    normals = watch.normals
    assert normals
    drift = slow_drift(baseline, normals, thresholds)
    is_held = firing(watch.slow_episodes) and drift.is_lingering
    findings = [drift.finding(watch.layer_ids)] if drift.is_over or is_held else []
    if not (episodes := advance(watch.slow_episodes, findings, now_s, drift.floor)):
        return Verdict(replace(watch, normals=normals.follow(baseline), slow_episodes=()), [], sudden.score)
    if normals.is_pinned or age_s(firing(episodes), now_s) < thresholds.new_normal_s:
        watch = replace(watch, slow_episodes=episodes)
        return Verdict(watch, _findings(watch), drift.score)
    watch = replace(watch, normals=normals.accept(baseline.recent), slow_episodes=())
    return Verdict(watch, as_new_normal(episodes), drift.score)


def _findings(watch: Watch) -> list[Finding]:
    """Sudden and slow drift are one alert, told by the one that is confirmed."""
    findings = [episode.finding for episode in (*watch.slow_episodes, *watch.episodes)]
    return list({key(each): each for each in sorted(findings, key=lambda each: each.is_confirmed)}.values())
