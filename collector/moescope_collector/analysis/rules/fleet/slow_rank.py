"""SlowRank: one rank's time in the MoE layers is not what its tokens explain.

Ranks are compared with their peers, which run the same layers of the same replica. Where a layer's time
leaves out the wait for other ranks, a slow rank takes longest. Where it includes that wait, the rank that
arrives late is the only one that does not wait, and looks fastest.
"""

from collections.abc import Iterator, Sequence
from statistics import median, median_low
from typing import NamedTuple

from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.fleet.imbalance import GpuLoad
from moescope_collector.analysis.rules.fleet.senders import Report
from moescope_collector.analysis.rules.thresholds import Thresholds

RULE = "SlowRank"
DEVIATIONS = 6  # median absolute ones, of the peers' times
SPANS_TO_CONFIRM = 3
SPANS_TO_CLEAR = 3
MAX_FINDINGS = 16


class Suspect(NamedTuple):
    summary: str
    ratio: float
    bad_spans: int = 1
    good_spans: int = 0  # since the last bad one


Suspects = dict[tuple[str, int], Suspect]  # by replica and rank


def watch_ranks(
    suspects: Suspects, reports: Sequence[Report], loads: Sequence[GpuLoad], limits: Thresholds
) -> Suspects:
    """Takes in one step. A rank that was not timed in it counts as well."""
    gpu_picks = {load.replica: load.gpu_picks for load in loads}
    groups: dict[tuple[str, int], dict[int, Report]] = {}
    for report in reports:
        if report.step_us > 0 and report.steps:
            peers = groups.setdefault((report.replica, report.stage), {})
            peers[report.rank] = _joined(peers[report.rank], report) if report.rank in peers else report
    now: Suspects = {}
    for (replica, _), peers in groups.items():
        picks = gpu_picks.get(replica, ())
        is_placed = len(picks) == next(iter(peers.values())).ranks > max(peers)  # so GPU n is rank n
        served = [picks[rank] if is_placed else 1 for rank in peers]
        for rank, suspect in _outliers(list(peers.values()), served, 1 + limits.slow_rank_excess):
            earlier = suspects.get((replica, rank))
            now[replica, rank] = suspect._replace(bad_spans=earlier.bad_spans + 1 if earlier else 1)
    clearing = {
        key: suspect._replace(good_spans=suspect.good_spans + 1)
        for key, suspect in suspects.items()
        if suspect.bad_spans >= SPANS_TO_CONFIRM and suspect.good_spans + 1 < SPANS_TO_CLEAR
    }
    return clearing | now


def _joined(first: Report, second: Report) -> Report:
    """Of a rank with several windows in the step. One short window alone is too noisy."""
    steps = first.steps + second.steps
    step_us = (first.step_us * first.steps + second.step_us * second.steps) / steps
    return second._replace(tokens=first.tokens + second.tokens, steps=steps, step_us=step_us)


def _outliers(peers: list[Report], served: list[float], limit: float) -> Iterator[tuple[int, Suspect]]:
    """`served` is what each peer's experts took, which with its own tokens explains its time."""
    usual_us = median_low(each.step_us for each in peers)
    noise_us = DEVIATIONS * median_low(abs(each.step_us - usual_us) for each in peers)
    usual_tokens = max(median_low(each.tokens / each.steps for each in peers), 1)
    usual_served = max(median(served), 1)
    slower = [each for each in peers if each.step_us > limit * usual_us]
    for peer, picks in zip(peers, served, strict=True):
        if abs(peer.step_us - usual_us) <= noise_us:
            continue
        loads = (peer.tokens / peer.steps / usual_tokens, picks / usual_served)
        name = f"Rank {peer.rank}" + f" of replica {peer.replica}" * bool(peer.replica)
        times = f"{peer.step_us:,.4g} us a layer against its peers' {usual_us:,.4g} us"
        if (ratio := peer.step_us / (usual_us * max(1, *loads))) > limit:
            is_tie = 2 * len(slower) == len(peers)  # with no majority, either half may be at fault
            doubt = ", or else it waits for the faster ranks" * is_tie
            yield peer.rank, Suspect(f"{name} is slower than its tokens explain{doubt}: {times}", ratio)
        # With fewer tokens it has less to do, and with many more it has cause to be late.
        elif (ratio := usual_us * min(1, *loads) / peer.step_us) > limit > loads[0]:
            yield peer.rank, Suspect(f"{name} arrives late, and the others wait for it: {times}", ratio)


def judge_ranks(suspects: Suspects, limits: Thresholds) -> list[Finding]:
    longest = sorted(suspects.items(), key=lambda pair: (-pair[1].bad_spans, pair[0]))[:MAX_FINDINGS]
    return [
        Finding(
            RULE,
            suspect.summary,
            suspect.ratio,
            1 + limits.slow_rank_excess,
            suspect.bad_spans >= SPANS_TO_CONFIRM,
            {"replica": replica, "rank": rank},
        )
        for (replica, rank), suspect in longest
    ]
