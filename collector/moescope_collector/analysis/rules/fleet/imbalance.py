"""GpuImbalance: a replica has lost balance under the placement in force.

Each replica is judged against its own past. Fewer tokens spread less evenly by chance alone, so the past is
taken at a like volume, and scaled where there is none.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.thresholds import Thresholds

RULE = "GpuImbalance"
WARM_UP_SPANS = 8
BASELINE_SPANS = 60
NEIGHBOURS = 20  # of those, the nearest in volume
DEVIATIONS = 6  # median absolute ones, which is 4 standard ones
SPANS_TO_CONFIRM = 3
SPANS_TO_CLEAR = 3
SPANS_TO_ACCEPT = 180  # half an hour


class GpuLoad(NamedTuple):
    """One replica in one span."""

    replica: str
    balance: float
    gpu_picks: Sequence[float]  # [GPUs], over all layers
    start_s: float = 0


def mean_balance(loads: Sequence[GpuLoad]) -> float:
    return fmean([load.balance for load in loads], [sum(load.gpu_picks) for load in loads])


class Reading(NamedTuple):
    picks: float
    excess: float  # the busiest GPU's load over the mean, less 1


class BalanceWatch(NamedTuple):
    baseline: tuple[Reading, ...] = ()
    low_spans: int = 0  # in this episode
    good_spans: int = 0  # since the last low one
    balance: float = 1  # these three are of the last low span
    usual: float = 1
    limit: float = 1

    @property
    def is_accepted(self) -> bool:
        return self.low_spans >= SPANS_TO_ACCEPT


def watch_balance(watch: BalanceWatch | None, loads: Sequence[GpuLoad], limits: Thresholds) -> BalanceWatch:
    """Takes in one step. Low ones stay out of the baseline, until they last long enough to replace it."""
    if watch is None or watch.is_accepted:
        watch = BalanceWatch()
    balance = mean_balance(loads)
    reading = Reading(sum(sum(load.gpu_picks) for load in loads), 1 / balance - 1)
    learnt = (*watch.baseline, reading)[-BASELINE_SPANS:]
    if len(watch.baseline) < WARM_UP_SPANS:
        return BalanceWatch(learnt)
    usual, lowest = _expected(watch.baseline, reading.picks)
    is_firing = watch.low_spans >= SPANS_TO_CONFIRM
    limit = min(lowest, usual * (1 - limits.balance_loss / (2 if is_firing else 1)))
    if balance < limit:
        return BalanceWatch(watch.baseline, watch.low_spans + 1, 0, balance, usual, limit)
    if is_firing and watch.good_spans + 1 < SPANS_TO_CLEAR:
        return watch._replace(good_spans=watch.good_spans + 1)
    return BalanceWatch(learnt)


def _expected(baseline: Sequence[Reading], picks: float) -> tuple[float, float]:
    """The usual balance at this volume, and the lowest that noise explains."""
    alike = sorted(baseline, key=lambda each: abs(math.log(each.picks / picks)))[:NEIGHBOURS]
    excesses = [each.excess * max(1, math.sqrt(each.picks / picks)) for each in alike]
    usual = median(excesses)
    noise = median(abs(excess - usual) for excess in excesses)
    return 1 / (1 + usual), 1 / (1 + usual + DEVIATIONS * noise)


def judge_balance(watches: dict[str, BalanceWatch]) -> list[Finding]:
    """One finding for the model, since a change of traffic hits all of its replicas."""
    low = {name: watch for name, watch in watches.items() if watch.low_spans}
    confirmed = {name: watch for name, watch in low.items() if watch.low_spans >= SPANS_TO_CONFIRM}
    if not (shown := confirmed or low):
        return []
    name, worst = min(shown.items(), key=lambda pair: pair[1].balance / pair[1].usual)
    where = f" on replica {name}" * bool(name) + f" and fell on {len(shown) - 1} more" * (len(shown) > 1)
    summary = f"GPU balance fell from {worst.usual:.2f} to {worst.balance:.2f}{where}"
    is_accepted = all(watch.is_accepted for watch in shown.values())
    return [Finding(RULE, summary, worst.balance, worst.limit, bool(confirmed), is_new_normal=is_accepted)]
