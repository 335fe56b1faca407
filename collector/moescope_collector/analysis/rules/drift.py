"""What one sample says about drift: sudden, against the baseline, and slow, against the long one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.divergence import (
    PICKS,
    Difference,
    Noise,
    Vector,
    likeness,
    sampling_variance,
)
from moescope_collector.analysis.rules.baseline import RECENT, WARM_UP, Baseline, Normals
from moescope_collector.analysis.rules.episodes import DRIFT
from moescope_collector.analysis.rules.experts import Scene, largest_moves
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.analysis.rules.thresholds import Thresholds

SLOW_NOISE = 3  # a mix of traffic wanders, so a few minutes of it are noisier than their volume says
MOST_SHARED = 0.95


class DriftScore(NamedTuple):
    """In bits. The threshold is what a change in this direction, at this volume, has to pass."""

    score: float
    threshold: float
    layer_scores: Vector  # [layers], in the order of the watch's `layer_ids`


class Drift(NamedTuple):
    difference: Difference
    excess: float  # as a multiple of what noise explains
    floor: float  # in bits
    against: str

    @property
    def score(self) -> DriftScore:
        bits = self.difference.bits
        threshold = max(self.floor, bits / self.excess if self.excess else 0)
        return DriftScore(bits, threshold, self.difference.layer_bits)

    @property
    def is_over(self) -> bool:
        return self.excess > 1 and self.difference.bits >= self.floor

    @property
    def is_lingering(self) -> bool:
        return self.excess > 0.25 and self.difference.bits >= self.floor / 2

    def finding(self, layer_ids: NDArray[np.int64]) -> Finding:
        difference, (bits, threshold, layer_bits) = self.difference, self.score
        summary = (
            f"Routing is {bits:.2g} bits from its {self.against} (threshold {threshold:.2g}), "
            f"most in layer {layer_ids[layer_bits.argmax()]}"
        )
        if difference.gate_bits > bits / 2:
            summary += f", and mainly in its gate scores, which moved by {difference.gate_shift:.0%}"
        return Finding(DRIFT, summary, bits, threshold, moves=largest_moves(layer_ids, difference))


def sudden_drift(scene: Scene, noise: Noise, difference: Difference) -> Drift:
    variance = scene.baseline.variance_of(scene.sample.tally[PICKS]) * scene.thresholds.noise_factor
    variance *= scene.baseline.doubt
    floor = scene.thresholds.drift_bits
    if scene.phase != "prefill":  # each span of that holds new requests, so its noise shows how they differ
        floor = max(floor, scene.baseline.unseen_bits)
    return Drift(difference, noise.excess(difference, variance), floor, "baseline")


def slow_drift(baseline: Baseline, normals: Normals, thresholds: Thresholds) -> Drift:
    normal, difference = normals.nearest(baseline.recent)
    excess, floor = 0.0, max(thresholds.slow_drift_bits, baseline.unseen_bits)
    if difference.bits >= floor / 2:
        # Without the traffic in question or any trend, which would pass for noise.
        sketches = baseline.sketches[: max(WARM_UP - 1, len(baseline.sketches) - 2 * RECENT)]
        lag = min(RECENT // 2, len(sketches) // 4)
        changes = (sketches[lag:] - sketches[:-lag]) / np.sqrt(2)
        variance = sampling_variance(baseline.recent[PICKS], normal[PICKS])
        variance *= max(1, RECENT / len(sketches)) ** 2  # so few do not show how the traffic wanders
        # Spans that share their requests add up to less evidence than their volume says.
        shared = min(likeness(changes - changes.mean(axis=0)), MOST_SHARED)
        variance *= (1 + shared) / (1 - shared) * replace(baseline, sketches=sketches).doubt
        excess = Noise(changes).excess(difference, variance * SLOW_NOISE * thresholds.noise_factor)
    return Drift(difference, excess, floor, "pinned baseline" if normals.is_pinned else "long baseline")
