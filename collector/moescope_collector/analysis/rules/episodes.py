"""A finding over time: confirmed by lasting, cleared by staying away, or accepted as the new normal."""

from dataclasses import dataclass, replace

from moescope_collector.analysis.rules.finding import Finding

DRIFT, COLLAPSE, DROPS = "RoutingDrift", "RouterCollapse", "TokenDrops"
HOT, COLD = "HotExpert", "ExpertWentCold"
# Ranks cut their windows at different times, so one burst can show in two spans.
SAMPLES_TO_FIRE = {DRIFT: 3, COLLAPSE: 3, DROPS: 3, COLD: 3, HOT: 2}
SAMPLES_TO_CLEAR = 3


@dataclass(frozen=True)
class Episode:
    finding: Finding  # the latest
    since_s: float
    values: tuple[float, ...] = ()  # of the last few findings
    missed: int = 0  # samples in a row since then


Episodes = tuple[Episode, ...]


def advance(episodes: Episodes, findings: list[Finding], now_s: float, drift_floor: float) -> Episodes:
    """A drift near its floor wobbles around it, so the floor is asked of its mean."""
    earlier = {key(episode.finding): episode for episode in episodes}
    advanced = []
    for finding in findings:
        last = earlier.pop(key(finding), Episode(replace(finding, is_confirmed=False), now_s))
        needed = SAMPLES_TO_FIRE[finding.rule]
        values = (*last.values, finding.value)[-needed:]
        is_large = finding.rule != DRIFT or sum(values) / needed >= min(drift_floor, finding.threshold)
        is_confirmed = last.finding.is_confirmed or (len(values) == needed and is_large)
        advanced.append(Episode(replace(finding, is_confirmed=is_confirmed), last.since_s, values))
    lingering = (replace(each, missed=each.missed + 1) for each in firing(tuple(earlier.values())))
    return (*advanced, *(each for each in lingering if each.missed < SAMPLES_TO_CLEAR))


def firing(episodes: Episodes, rule: str | None = None) -> Episodes:
    return tuple(each for each in episodes if each.finding.is_confirmed and rule in (None, each.finding.rule))


def is_undecided(episodes: Episodes) -> bool:
    """Whether one has had too few samples to fire."""
    return any(len(each.values) < SAMPLES_TO_FIRE[each.finding.rule] for each in episodes)


def age_s(episodes: Episodes, now_s: float) -> float:
    """Of the youngest; 0 with none."""
    return now_s - max((episode.since_s for episode in episodes), default=now_s)


def as_new_normal(episodes: Episodes) -> list[Finding]:
    return [replace(episode.finding, is_new_normal=True) for episode in firing(episodes)]


def key(finding: Finding) -> tuple[object, ...]:
    return (finding.rule, *finding.subject.values())
