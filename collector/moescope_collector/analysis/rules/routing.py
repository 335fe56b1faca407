"""RoutingDrift, HotExpert, ExpertWentCold, RouterCollapse and TokenDrops: one span at a time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from moescope_collector.analysis.divergence import (
    PICKS,
    Difference,
    Noise,
    Vector,
    sampling_variance,
    tally,
    volume,
)
from moescope_collector.analysis.history import History, Span
from moescope_collector.analysis.rules import experts
from moescope_collector.analysis.rules.baseline import RECENT, Baseline, Normals, Sample
from moescope_collector.analysis.rules.experts import Cells, Scene
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.thresholds import Thresholds
from moescope_collector.analysis.rules.watch import Episode, Watch, from_bytes, to_bytes

__all__ = ["DriftScore", "Thresholds", "Verdict", "Watch", "from_bytes", "judge", "pinned", "to_bytes"]

DRIFT, COLLAPSE, DROPS = "RoutingDrift", "RouterCollapse", "TokenDrops"
# Ranks cut their windows at different times, so one burst can show in two spans.
SAMPLES_TO_FIRE = {DRIFT: 3, COLLAPSE: 3, DROPS: 3, "ExpertWentCold": 3, "HotExpert": 2}
SAMPLES_TO_CLEAR = 3
SINGLE_EXPERTS = 5  # more than this is a drift
FEWEST_PICKS, PICKS_PER_EXPERT = 100, 8  # in each layer of a sample
SLOW_NOISE = 4  # a request lasts for several spans, so their sum is noisier than its volume says


class DriftScore(NamedTuple):
    """In bits. The threshold is what a change in this direction, at this volume, has to pass."""

    score: float
    threshold: float
    layer_scores: Vector  # [layers], in the order of the watch's `layer_ids`


@dataclass(frozen=True, eq=False)
class Verdict:
    watch: Watch
    findings: list[Finding]
    drift: DriftScore | None = None  # None while warming up, or with too little traffic


def judge(watch: Watch | None, span: Span, thresholds: Thresholds, *, learn: bool = True) -> Verdict:
    """Without `learn`, the span is not to be trusted: nothing is concluded from it or kept of it."""
    if watch is None or not _fits(watch, span):
        watch = Watch(span.layer_ids, span.counts.shape[1])
    if not learn:
        return Verdict(watch, _findings(watch))
    sample = _with_waiting(watch, span)
    if not _is_enough(sample, watch.baseline):
        return Verdict(replace(watch, waiting=sample), _findings(watch))
    watch = replace(watch, waiting=None)
    if (baseline := watch.baseline) is None:
        normals = watch.normals or Normals(sample.tally[None])
        return Verdict(replace(watch, baseline=Baseline.start(sample), normals=normals), [])
    difference = Difference.between(baseline.tally, sample.tally)
    if not baseline.is_warm:
        watch = replace(watch, baseline=baseline.learn(sample, difference))
        return Verdict(watch, _findings(watch))

    noise, scene = Noise(baseline.sketches), Scene(watch.layer_ids, baseline, sample, difference, thresholds)
    score, excess = _drift_score(scene, noise, difference)
    episodes = _advance(watch.episodes, _sudden(watch, scene, noise, excess), span.start_s, thresholds)
    watch, accepted = _learn(watch, episodes, scene, excess, span.start_s)
    if not watch.episodes:
        watch, slow_score, slowly_accepted = _slow_drift(watch, noise, thresholds, span.start_s)
        accepted = accepted or slowly_accepted
        if slow_score and watch.slow_episodes:
            score = slow_score
    return Verdict(watch, _findings(watch) + accepted, score)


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
        return Sample(total + watch.waiting.tally, drops + watch.waiting.drops)
    return Sample(total, drops)


def _is_enough(sample: Sample, baseline: Baseline | None) -> bool:
    """At night one request would be a whole sample, and a single request can look like anything."""
    picks = sample.tally[PICKS]
    in_use = np.count_nonzero((baseline.tally[PICKS] if baseline else picks).any(axis=0))
    usual = baseline.usual_volume if baseline else 0
    return volume(picks) >= max(FEWEST_PICKS, PICKS_PER_EXPERT * in_use, usual / 8)


def _drift_score(scene: Scene, noise: Noise, difference: Difference) -> tuple[DriftScore, float]:
    variance = scene.baseline.variance_of(scene.sample.tally[PICKS]) * scene.thresholds.noise_factor
    return _score(difference, noise, variance, scene.thresholds.drift_bits)


def _score(difference: Difference, noise: Noise, variance: float, floor: float) -> tuple[DriftScore, float]:
    """With it, the change as a multiple of what noise explains."""
    excess = noise.excess(difference.sketch / np.sqrt(variance))
    threshold = max(floor, difference.bits / excess) if excess else floor
    return DriftScore(difference.bits, threshold, difference.layer_bits), excess


def _sudden(watch: Watch, scene: Scene, noise: Noise, excess: float) -> list[Finding]:
    """What this sample shows. One change gives one finding: the most specific that explains it."""
    firing = [episode.finding for episode in watch.episodes if episode.finding.is_confirmed]
    rules = {finding.rule for finding in firing}
    held = np.zeros(scene.difference.now.shape, bool)
    for finding in firing:
        if finding.subject:
            held[
                np.searchsorted(watch.layer_ids, finding.subject["layer"]), int(finding.subject["expert"])
            ] = True
    hot, cold = experts.hot_and_cold(scene, held)
    is_broad = np.count_nonzero(hot | cold) > SINGLE_EXPERTS
    singled_out = (hot | cold) & (held | (not is_broad))

    rest = _without(scene, singled_out)
    score, rest_excess = _drift_score(scene, noise, rest)
    # A change near the floor wobbles around it, so the floor is asked of the episode's mean.
    has_drifted = rest_excess > 1 and rest.bits > scene.thresholds.drift_bits / 4
    if DRIFT in rules and watch.successor:  # at a low volume, being within the noise does not mean being back
        like_incident = Difference.between(watch.successor.tally, scene.sample.tally).bits
        has_drifted = like_incident < scene.difference.bits or (has_drifted and score.score > score.threshold)
    if is_broad and has_drifted:  # too many to name, however small a part of the model they are
        score = score._replace(threshold=min(score.threshold, score.score))

    collapse = experts.collapse(scene, is_held=COLLAPSE in rules) if excess > 1 or COLLAPSE in rules else None
    if (has_drifted and score.score >= score.threshold) or DRIFT in rules or collapse:
        hot, cold = hot & held, cold & held
    findings = experts.expert_findings(scene, hot & singled_out, cold & singled_out)
    if has_drifted and (DRIFT in rules or not collapse):
        findings.append(_drift(watch, rest, score, "Routing has moved away from its baseline"))
    drops = experts.token_drops(scene, is_held=DROPS in rules)
    return findings + [finding for finding in (collapse, drops) if finding]


def _without(scene: Scene, cells: Cells) -> Difference:
    if not cells.any():
        return scene.difference
    return Difference.between(scene.baseline.tally * ~cells, scene.sample.tally * ~cells)


def _drift(watch: Watch, difference: Difference, score: DriftScore, words: str) -> Finding:
    worst = watch.layer_ids[difference.layer_bits.argmax()]
    summary = f"{words} by {score.score:.2g} bits (threshold {score.threshold:.2g}), most in layer {worst}"
    if difference.gate_bits > difference.bits / 2:
        summary += f". It is mainly the gate scores, which moved by {difference.gate_shift:.0%}"
    moves = experts.largest_moves(watch.layer_ids, difference)
    return Finding(DRIFT, summary, score.score, score.threshold, moves=moves)


def _advance(
    episodes: tuple[Episode, ...], findings: list[Finding], now_s: float, thresholds: Thresholds
) -> tuple[Episode, ...]:
    """A finding is confirmed by lasting, and then outlives a few samples that lack it."""
    earlier = {_key(episode.finding): episode for episode in episodes}
    advanced = []
    for finding in findings:
        last = earlier.pop(_key(finding), Episode(replace(finding, is_confirmed=False), now_s, 0, 0, 0))
        seen, total = last.seen + 1, last.total + finding.value
        is_large = finding.rule != DRIFT or total / seen >= min(thresholds.drift_bits, finding.threshold)
        if not last.finding.is_confirmed and seen >= SAMPLES_TO_FIRE[finding.rule] and not is_large:
            seen, total = seen - 1, total * (seen - 1) / seen  # it stays pending, and its past fades
        is_confirmed = last.finding.is_confirmed or seen >= SAMPLES_TO_FIRE[finding.rule]
        advanced.append(Episode(replace(finding, is_confirmed=is_confirmed), last.since_s, seen, 0, total))
    lingering = (
        replace(each, missed=each.missed + 1) for each in earlier.values() if each.finding.is_confirmed
    )
    return (*advanced, *(each for each in lingering if each.missed < SAMPLES_TO_CLEAR))


def _learn(
    watch: Watch, episodes: tuple[Episode, ...], scene: Scene, excess: float, now_s: float
) -> tuple[Watch, list[Finding]]:
    """The baseline stands still while anything is pending or firing."""
    sample, successor = scene.sample, watch.successor
    was_firing, is_firing = (any(e.finding.is_confirmed for e in each) for each in (watch.episodes, episodes))
    if is_firing:
        if not (was_firing and successor):
            successor = Baseline.start(sample)
        elif any(each.finding.is_confirmed and not each.missed for each in episodes):
            successor = successor.learn(sample, Difference.between(successor.tally, sample.tally))
        has_collapsed = any(each.finding.rule == COLLAPSE for each in episodes)
        if has_collapsed or not (successor.is_warm and _have_lasted(episodes, now_s, scene.thresholds)):
            return replace(watch, episodes=episodes, successor=successor), []
        normals = watch.normals and watch.normals.accept(successor.tally)
        watch = replace(watch, baseline=successor, successor=None, normals=normals, episodes=())
        if normals and normals.is_pinned:  # which goes on firing, as a slow drift
            drifts = tuple(each for each in episodes if each.finding.rule == DRIFT)
            episodes = tuple(each for each in episodes if each not in drifts)
            watch = replace(watch, slow_episodes=watch.slow_episodes or drifts)
        return watch, _as_new_normal(episodes)
    learner = successor if successor and not was_firing else scene.baseline
    learnt = learner.learn(sample, scene.difference, trust=min(1, 1 / max(excess, 1)))
    if episodes and now_s - min(each.since_s for each in episodes) < 600:
        return replace(watch, episodes=episodes, successor=learnt), []
    return replace(watch, episodes=(), baseline=learnt, successor=None), []


def _slow_drift(
    watch: Watch, noise: Noise, thresholds: Thresholds, now_s: float
) -> tuple[Watch, DriftScore | None, list[Finding]]:
    baseline, normals = watch.baseline, watch.normals
    assert baseline
    assert normals
    if baseline.samples < RECENT and not normals.is_pinned:
        return replace(watch, normals=normals.follow(baseline), slow_episodes=()), None, []
    normal, difference = normals.nearest(baseline.recent)
    variance = sampling_variance(baseline.recent[PICKS], normal[PICKS]) * SLOW_NOISE * thresholds.noise_factor
    score, _ = _score(difference, noise, variance, thresholds.slow_drift_bits)
    is_held = any(episode.finding.is_confirmed for episode in watch.slow_episodes)
    words = f"Routing has drifted from its {'pinned' if normals.is_pinned else 'long'} baseline"
    has_drifted = score.score > (thresholds.slow_drift_bits / 2 if is_held else score.threshold)
    findings = [_drift(watch, difference, score, words)] if has_drifted else []
    episodes = _advance(watch.slow_episodes, findings, now_s, thresholds)
    if not episodes:
        return replace(watch, normals=normals.follow(baseline), slow_episodes=()), score, []
    if normals.is_pinned or not _have_lasted(episodes, now_s, thresholds):
        return replace(watch, slow_episodes=episodes), score, []
    return (
        replace(watch, normals=normals.accept(baseline.recent), slow_episodes=()),
        score,
        _as_new_normal(episodes),
    )


def _have_lasted(episodes: tuple[Episode, ...], now_s: float, thresholds: Thresholds) -> bool:
    starts = [episode.since_s for episode in episodes if episode.finding.is_confirmed]
    return bool(starts) and now_s - max(starts) >= thresholds.new_normal_s


def _as_new_normal(episodes: tuple[Episode, ...]) -> list[Finding]:
    return [replace(each.finding, is_new_normal=True) for each in episodes if each.finding.is_confirmed]


def _findings(watch: Watch) -> list[Finding]:
    """Sudden and slow drift are one alert, told by the one that is confirmed."""
    findings = [episode.finding for episode in (*watch.slow_episodes, *watch.episodes)]
    return list({_key(each): each for each in sorted(findings, key=lambda each: each.is_confirmed)}.values())


def _key(finding: Finding) -> tuple[object, ...]:
    return (finding.rule, *finding.subject.values())
