"""Whether two stretches of routing differ by more than each differs from itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.divergence import (
    PICKS,
    TINY,
    Difference,
    Noise,
    Tally,
    sampling_variance,
    tally,
)
from moescope_collector.analysis.history import History
from moescope_collector.errors import UserError

SPANS = 24  # for each side. Few and long, so that a request seldom lies in two
FEWEST_SKETCHES = 4
OUTLIER = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    layer_ids: NDArray[np.int64]  # those with traffic on both sides
    before: Tally
    now: Tally
    difference: Difference
    excess: float | None  # above 1, noise does not explain it. None with too few spans to measure the noise


def compare(before: History, now: History) -> Comparison:
    if (experts := before.counts.shape[2]) != now.counts.shape[2]:
        raise UserError(f"One side has {experts} experts in a layer, and the other {now.counts.shape[2]}.")
    busy = [each.layer_ids[each.counts.any(axis=(0, 2))] for each in (before, now)]
    layer_ids = np.intersect1d(busy[0], busy[1])
    if not len(layer_ids):
        raise UserError("No layer has traffic on both sides.")
    sides = [_tallies(each, layer_ids) for each in (before, now)]
    totals = [side.sum(axis=0) for side in sides]
    sketches = [
        Difference.between(total - span, span).sketch
        / np.sqrt(sampling_variance(span[PICKS], (total - span)[PICKS]))
        for side, total in zip(sides, totals, strict=True)
        if len(side) > 2  # of two, each is only the other's mirror image
        for span in side
    ]
    difference, excess = Difference.between(*totals), None
    if len(sketches) >= FEWEST_SKETCHES:
        variance = sampling_variance(totals[0][PICKS], totals[1][PICKS])
        lengths = np.linalg.norm(sketches, axis=1, keepdims=True) + TINY
        # A burst within one side is not noise, and must not hide a difference between the two.
        trimmed = np.array(sketches) * np.minimum(1, OUTLIER * np.median(lengths) / lengths)
        doubt = 1 + 12 / len(sketches)  # unlike a rule, this has only one look
        excess = Noise(trimmed).excess(difference, variance * doubt)
    return Comparison(layer_ids, totals[0], totals[1], difference, excess)


def _tallies(history: History, layer_ids: NDArray[np.int64]) -> NDArray[np.float64]:
    """`[spans, 3, layers, experts]`, of the spans with traffic."""
    rows = np.isin(history.layer_ids, layer_ids)
    tallies = np.array([tally(history[index])[:, rows] for index in range(len(history))])
    return np.asarray(tallies[tallies[:, PICKS].any(axis=(1, 2))])
