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


def advance(
    episodes: Episodes, findings: list[Finding], now_s: float, drift_floor: float, patience: int = 0
) -> Episodes:
    """A drift near its floor wobbles around it, so the floor is asked of its mean."""
    earlier = {key(episode.finding): episode for episode in episodes}
    advanced = []
    for finding in findings:
        last = earlier.pop(key(finding), Episode(replace(finding, is_confirmed=False), now_s))
        needed = _samples_to_fire(finding.rule, patience)
        values = (*last.values, finding.value)[-needed:]
        is_large = finding.rule != DRIFT or sum(values) / needed >= min(drift_floor, finding.threshold)
        is_confirmed = last.finding.is_confirmed or (len(values) == needed and is_large)
        advanced.append(Episode(replace(finding, is_confirmed=is_confirmed), last.since_s, values))
    held = (each for each in earlier.values() if each.finding.is_confirmed or is_waiting(each, patience))
    lingering = (replace(each, missed=each.missed + 1) for each in held)
    return (*advanced, *(each for each in lingering if each.missed < SAMPLES_TO_CLEAR))


def _samples_to_fire(rule: str, patience: int) -> int:
    """Drops do harm whoever causes them."""
    return max(SAMPLES_TO_FIRE[rule], 0 if rule == DROPS else patience)


def firing(episodes: Episodes, rule: str | None = None) -> Episodes:
    return tuple(each for each in episodes if each.finding.is_confirmed and rule in (None, each.finding.rule))


def is_undecided(episode: Episode) -> bool:
    """Whether it has had too few samples to fire, however many requests they hold."""
    return len(episode.values) < SAMPLES_TO_FIRE[episode.finding.rule]


def is_waiting(episode: Episode, patience: int) -> bool:
    """Whether it would fire among more requests, and has yet to outlast these few."""
    return not is_undecided(episode) and len(episode.values) < _samples_to_fire(
        episode.finding.rule, patience
    )


def age_s(episodes: Episodes, now_s: float) -> float:
    """Of the youngest; 0 with none."""
    return now_s - max((episode.since_s for episode in episodes), default=now_s)


def as_new_normal(episodes: Episodes) -> list[Finding]:
    return [replace(episode.finding, is_new_normal=True) for episode in firing(episodes)]


def key(finding: Finding) -> tuple[object, ...]:
    return (finding.rule, *finding.subject.values())
