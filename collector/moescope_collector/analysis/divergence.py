"""How far apart two tallies of routing are, and whether noise explains it.

Tokens of one request go to the same experts, so noise is far above what counting statistics predict, and
it has a shape: traffic that mixes kinds of text wobbles mostly between those kinds. Both are measured.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid, Span

Vector = NDArray[np.float64]
Tally = NDArray[np.float64]  # [3, layers, experts], which adds up over time
PICKS, GATE_SUMS, GATED_PICKS = range(3)

SKETCH_SIZE = 256  # a sketch keeps lengths and angles to within a tenth
GATE_WEIGHT = 2  # a gate score that moves by 1% counts as a share that moves by 2%
BITS = 1 / (8 * np.log(2))  # turns a small chi-square distance into Jensen-Shannon bits
DIRECTIONS = 64  # no direction of noise weighs more than one part in this many
SURPRISE = 9  # Gaussian noise passes the limit less than once in exp(this) draws
TINY = 1e-300


def tally(span: Span) -> Tally:
    """Dropped picks count, since the router did choose them."""
    demand = span.counts if span.drops is None else span.counts + span.drops
    if span.gate_sums is None:
        return np.stack([demand, np.zeros_like(demand), np.zeros_like(demand)], dtype=np.float64)
    is_known = np.isfinite(span.gate_sums)
    return np.stack([demand, np.where(is_known, span.gate_sums, 0), span.counts * is_known], dtype=np.float64)


def shares(picks: Grid) -> Grid:
    """Of each layer's picks. A layer with none has all zeros."""
    totals = picks.sum(axis=-1, keepdims=True)
    return np.asarray(picks / np.where(totals > 0, totals, 1))


def volume(picks: Grid) -> float:
    """Picks in each layer that ran."""
    totals = picks.sum(axis=1)
    return float(totals.sum() / max(1, np.count_nonzero(totals)))


def entropy(shares: Grid) -> Vector:
    """Of each layer, in bits."""
    return np.asarray(-(shares * np.log2(shares + TINY)).sum(axis=-1))


def sampling_variance(picks: Grid, reference: Grid) -> float:
    """What the noise in the difference of their shares is proportional to."""
    return 1 / (volume(picks) + TINY) + 1 / (volume(reference) + TINY)


@dataclass(frozen=True, eq=False)
class Difference:
    before: Grid  # shares, [layers, experts]
    now: Grid
    layer_bits: Vector  # [layers]: Jensen-Shannon divergence, plus the shift of the gate scores
    bits: float  # their mean
    gate_shift: float  # root mean square of the relative change in the experts' gate scores
    gate_bits: float  # its part of `bits`
    sketch: Vector  # its direction, in at most SKETCH_SIZE numbers

    @classmethod
    def between(cls, reference: Tally, sample: Tally) -> Self:
        before, now = shares(reference[PICKS]), shares(sample[PICKS])
        # A layer that saw few of the tokens is noisier, and one that either side lacks says nothing.
        weights = np.minimum(_coverage(reference[PICKS]), _coverage(sample[PICKS]))
        layers = max(1, np.count_nonzero(weights))
        # The root of the share evens out the noise. The addition tames experts that are rarely used.
        moved = (now - before) / np.sqrt(before + 0.25 / before.shape[1])
        gates = _gate_changes(reference, sample) * np.sqrt(np.minimum(now, before))
        gate_squares = (gates**2).sum(axis=1) * weights
        jensen_shannon = entropy((before + now) / 2) - (entropy(before) + entropy(now)) / 2
        gate_bits = gate_squares * GATE_WEIGHT**2 * BITS
        layer_bits = np.maximum(jensen_shannon, 0) * weights + gate_bits
        direction = np.stack([moved, gates * GATE_WEIGHT]) * np.sqrt(weights / layers)[:, None]
        return cls(
            before,
            now,
            layer_bits,
            bits=float(layer_bits.sum() / layers),
            gate_shift=float(np.sqrt(gate_squares.sum() / layers)),
            gate_bits=float(gate_bits.sum() / layers),
            sketch=_sketch(direction.ravel()),
        )


def likeness(sketches: NDArray[np.floating], lag: int = 1) -> float:
    """Of each span to a later one, from 0 to 1."""
    overlap = float(np.vdot(sketches[lag:], sketches[:-lag]))
    return max(0.0, overlap / (float(np.vdot(sketches, sketches)) + TINY))


class Noise:
    """What steady traffic does, from the sketches `[spans, size]` of spans that were steady.

    They are in order of time, and each is divided by the root of its sampling variance.
    """

    def __init__(self, sketches: NDArray[np.floating]) -> None:
        self._sketches = sketches = sketches.astype(np.float64)
        spans, products = len(sketches), sketches @ sketches.T
        ridge = max(np.trace(products), 1e-6) / DIRECTIONS
        self._inverse = np.linalg.inv(products + ridge * np.eye(spans))
        scores = np.maximum(1 / np.diag(self._inverse) - ridge, 1e-9)  # each span, against all the others
        mean, variance = scores.mean(), scores.var()
        # Laurent and Massart's bound on a sum of squares. It widens by itself where the tails are heavy.
        bound = mean + np.sqrt(2 * SURPRISE * variance) + SURPRISE * variance / mean
        doubt = 1 + 6 / spans  # few spans show too little of the tails
        # A request that lasts for several spans makes them alike, so a few odd ones in a row prove less.
        self._limit = max(bound, 2.5 * mean) * doubt * (1 + 3 * likeness(sketches))

    def excess(self, difference: Difference, variance: float) -> float:
        """Above 1, noise does not explain it. What lies along the usual wobble counts for less."""
        sketch = difference.sketch / np.sqrt(variance)
        overlaps = self._sketches @ sketch
        return float(max(0, sketch @ sketch - overlaps @ self._inverse @ overlaps) / self._limit)


def _coverage(picks: Grid) -> Vector:
    return np.asarray(np.minimum(1, 2 * picks.sum(axis=1) / (volume(picks) + TINY)))


def _gate_changes(reference: Tally, sample: Tally) -> Grid:
    """Of each expert's mean gate score, as a part of its layer's. 0 where either side does not know it."""
    before, now = (each[GATE_SUMS] / (each[GATED_PICKS] + TINY) for each in (reference, sample))
    usual = np.abs(reference[GATE_SUMS]).sum(axis=1) / (reference[GATED_PICKS].sum(axis=1) + TINY)
    is_known = (reference[GATED_PICKS] > 0) & (sample[GATED_PICKS] > 0)
    return np.asarray(np.clip((now - before) * is_known / (usual[:, None] + 1e-12), -10, 10))


def _sketch(values: Vector) -> Vector:
    if len(values) <= SKETCH_SIZE:
        return values
    bins, signs = _hashes(len(values))
    return np.bincount(bins, values * signs, SKETCH_SIZE).astype(np.float64)


@cache
def _hashes(length: int) -> tuple[NDArray[np.intp], Vector]:
    """From the generator whose stream NumPy never changes, since sketches outlive a restart."""
    draws = np.random.RandomState(0).randint(2 * SKETCH_SIZE, size=length)
    return draws // 2, draws % 2 * 2.0 - 1
