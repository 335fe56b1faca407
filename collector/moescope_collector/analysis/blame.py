"""Which tenants and requests explain a change of routing."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from moescope_collector.analysis.divergence import Vector
from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.rules.finding import Move

SHOWN = 5
SMALLEST_SHARE = 0.02  # of the change, for a tenant to be named


class Push(NamedTuple):
    """Some traffic, and how far it takes the experts that moved in the direction that they moved."""

    is_now: bool  # or else before the change
    tenant: str
    request_id: str  # empty if it was not sampled
    picks: float
    push: float


class Culprit(NamedTuple):
    tenant: str
    request_id: str
    share_of_change: float
    share_of_traffic: float


def pushes_of(moves: Sequence[Move], expert_picks: Grid, layer_picks: Grid) -> Vector:
    """Of each part of the traffic, from its picks of those experts and their layers: `[parts, moves]`."""
    before, now = np.array([(move.before, move.now) for move in moves]).T
    return np.asarray((expert_picks - before * layer_picks) @ ((now - before) / (now + before)))


def blame_tenants(pushes: Sequence[Push], time_ratio: float) -> list[Culprit]:
    """The largest part first. `time_ratio` is the length of now over that of before.

    A tenant whose traffic is unusual but steady pushes as it always did, so only its change counts.
    """
    picks: dict[bool, dict[str, float]] = {False: defaultdict(float), True: defaultdict(float)}
    pushed: dict[bool, dict[str, float]] = {False: defaultdict(float), True: defaultdict(float)}
    for each in pushes:
        picks[each.is_now][each.tenant] += each.picks
        pushed[each.is_now][each.tenant] += each.push
    # What traffic grew by if nobody is to blame. Time has a vote too, which settles it between two tenants.
    growth = median([time_ratio, *(picks[True][name] / was for name, was in picks[False].items() if was)])
    parts = {each.tenant: pushed[True][each.tenant] - growth * pushed[False][each.tenant] for each in pushes}
    if sum(parts.values()) < sum(pushed[True].values()) / 2:  # a slow drift, which was there before too
        parts = pushed[True]
    whole, traffic = sum(part for part in parts.values() if part > 0), sum(picks[True].values())
    return [
        Culprit(name, "", part / whole, picks[True][name] / traffic)
        for name, part in sorted(parts.items(), key=lambda pair: -pair[1])[:SHOWN]
        if traffic and part > 0 and part >= SMALLEST_SHARE * whole
    ]


def blame_requests(pushes: Sequence[Push], tenants: Sequence[Culprit]) -> list[Culprit]:
    """Of those tenants' sampled requests, the ones that push hardest, unless they do so far less than it."""
    now = [each for each in pushes if each.is_now]
    bars = {}  # for a request's push by pick
    for name in (each.tenant for each in tenants):
        own = [each for each in now if each.tenant == name]
        bars[name] = max(0, sum(each.push for each in own)) / max(1, sum(each.picks for each in own)) / 2
    whole, traffic = sum(each.push for each in now if each.push > 0), sum(each.picks for each in now)
    suspects = (each for each in now if each.request_id and each.tenant in bars)
    sampled = (each for each in suspects if each.push > bars[each.tenant] * each.picks)
    return [
        Culprit(each.tenant, each.request_id, each.push / whole, each.picks / traffic)
        for each in sorted(sampled, key=lambda each: -each.push)[:SHOWN]
    ]
