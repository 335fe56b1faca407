"""What a model's routing usually is, and how much it usually varies."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.divergence import (
    BITS,
    PICKS,
    Difference,
    Noise,
    Tally,
    Vector,
    likeness,
    volume,
)
from moescope_collector.analysis.history import Grid

MEMORY = 120  # samples: 20 minutes of a busy model
RECENT = 18
LONG_MEMORY = 8640  # a day
WARM_UP = 7
FORMER_NORMALS = 6
FEW_REQUESTS_BITS = 0.002  # the noise of a span that holds a handful
CLEARLY_ALIKE = 0.3
OUTLASTED = 0.002  # the part of the requests that may last for as long as a finding must
MOST_PATIENCE = 18  # samples
# A request may give each expert this many picks, and lie this far from all the others.
LONG_REQUEST_PICKS, ODD_REQUEST_BITS = 300, 0.1


@dataclass(frozen=True, eq=False)
class Sample:
    """Enough traffic to judge: one span, or several quiet ones together."""

    tally: Tally
    drops: Vector  # [layers]
    spans: int = 1

    @property
    def drop_shares(self) -> Vector:
        return np.asarray(self.drops / np.maximum(self.tally[PICKS].sum(axis=1), 1))


@dataclass(frozen=True, eq=False)
class Baseline:
    """Older samples fade from each of its parts."""

    samples: int
    tally: Tally
    recent: Tally  # the last few minutes of it, for the comparison with the long baseline
    usual_volume: float
    sketches: NDArray[np.float32]  # [samples, size]: how each one differed from the baseline before it
    spread: Grid  # [layers, experts]: the variance of each share, at a sampling variance of 1
    drop_shares: Vector  # [layers]
    drop_spread: Vector  # [layers], as `spread`

    @classmethod
    def start(cls, sample: Sample) -> Self:
        picks, size = sample.tally[PICKS], len(Difference.between(sample.tally, sample.tally).sketch)
        sketches, drops = np.zeros((0, size), np.float32), sample.drop_shares
        return cls(1, sample.tally, sample.tally, volume(picks), sketches, picks * 0, drops, drops * 0)

    @property
    def is_warm(self) -> bool:
        return self.samples >= WARM_UP

    def variance_of(self, picks: Grid) -> float:
        """More traffic is less noisy, but we trust that only a little beyond what we have seen."""
        return 1 / min(volume(picks), 2 * self.usual_volume) + 1 / volume(self.tally[PICKS])

    def noise(self) -> Noise:
        """Without the latest samples, or a change that starts small would hide behind its own beginning."""
        known = len(self.sketches)
        return Noise(self.sketches[: known - min(6, known // 8)])

    @cached_property
    def _fewness(self) -> float:
        """From 0, where a span holds many requests, to 1, where it holds a handful."""
        usual_bits = float(np.square(self.sketches).sum(axis=1).mean()) * BITS / self.usual_volume
        return min(1, max(usual_bits, self.unseen_bits / 10) / FEW_REQUESTS_BITS)

    @cached_property
    def _staying(self) -> float:
        """About the part of a sample's requests that are still there in the next."""
        alike = likeness(self.sketches)
        if alike < CLEARLY_ALIKE:
            return alike
        # Chance makes spans less alike than their requests are, but it does so at every lag.
        return min(1, max(alike, likeness(self.sketches, lag=2) / alike))

    @property
    def doubt(self) -> float:
        """Above 1 with a few requests that each last longer than `patience` can wait."""
        return 1 + 6 * max(0, 4 * self._staying - 3) * self._fewness

    @property
    def patience(self) -> int:
        """The samples that a finding must last, or among a few requests it could be one odd request."""
        lasting = math.log(OUTLASTED) / math.log(min(max(self._staying, 1e-9), 0.99))
        return int(min(lasting, MOST_PATIENCE) * self._fewness**2)

    @cached_property
    def unseen_bits(self) -> float:
        """How far off it may be for having seen few requests, which its noise cannot show."""
        picks = self.tally[PICKS]
        in_use = np.count_nonzero(picks.any(axis=0))
        return float(min(ODD_REQUEST_BITS, BITS * LONG_REQUEST_PICKS * in_use / volume(picks)))

    def noise_bits(self, picks: Grid) -> float:
        """How far from the baseline this much steady traffic usually lies, beyond what pure chance gives."""
        by_chance = picks.shape[1]
        return float((np.square(self.sketches).sum(axis=1).mean() - by_chance) * BITS / max(1, volume(picks)))

    def learn(self, sample: Sample, difference: Difference, trust: float = 1) -> Self:
        """An outlier is given less `trust`, so that it widens the limits a little and blinds nothing."""
        picks = sample.tally[PICKS]
        precision = trust / self.variance_of(picks)
        rate = 1 / min(self.samples, MEMORY)
        added = sample.tally * np.sqrt(trust) * min(1, 4 * self.usual_volume / volume(picks))
        sketch = (difference.sketch * np.sqrt(precision)).astype(np.float32)
        squares = np.where(picks.any(axis=1, keepdims=True), (difference.now - difference.before) ** 2, 0)
        more_drops, mean_rate = sample.drop_shares - self.drop_shares, rate / (1 + rate)
        return replace(
            self,
            samples=self.samples + 1,
            tally=self.tally * (1 - 1 / MEMORY) + added,
            recent=self.recent * (1 - 1 / RECENT) + added,
            usual_volume=self.usual_volume + mean_rate * (volume(picks) - self.usual_volume),
            sketches=np.vstack([self.sketches[1 - MEMORY :], sketch]),
            spread=self.spread + rate * (squares * precision - self.spread),
            drop_shares=self.drop_shares + mean_rate * trust * more_drops,
            drop_spread=self.drop_spread + rate * (more_drops**2 * precision - self.drop_spread),
        )


@dataclass(frozen=True, eq=False)
class Normals:
    """The long baseline, and then those before it. Traffic that eases back to one of them is no news."""

    tallies: NDArray[np.float64]  # [normals, 3, layers, experts]
    is_pinned: bool = False

    def nearest(self, recent: Tally) -> tuple[Tally, Difference]:
        differences = ((normal, Difference.between(normal, recent)) for normal in self.tallies)
        return min(differences, key=lambda pair: pair[1].bits)

    def follow(self, baseline: Baseline) -> Self:
        """It is the baseline until that is full grown, and from then on takes a day to move."""
        if self.is_pinned:
            return self
        rate = 1 if baseline.samples <= MEMORY else 1 / LONG_MEMORY
        tallies = self.tallies.copy()
        tallies[0] += rate * (baseline.tally - tallies[0])
        return replace(self, tallies=tallies)

    def accept(self, normal: Tally) -> Self:
        if self.is_pinned:
            return self
        return replace(self, tallies=np.concatenate([normal[None], self.tallies[:FORMER_NORMALS]]))
