"""The rules about single experts and layers. Each says what one sample shows, not whether it has lasted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.divergence import PICKS, TINY, Difference, entropy
from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.rules.baseline import Baseline, Sample
from moescope_collector.analysis.rules.episodes import COLD, COLLAPSE, DROPS, HOT
from moescope_collector.analysis.rules.finding import Finding, Move
from moescope_collector.analysis.rules.thresholds import Thresholds

Cells = NDArray[np.bool_]  # [layers, experts]

FEWEST_EXPERTS = 8  # among fewer, one expert's move is the whole distribution's
# In standard deviations. A share has a long tail upwards, and a model has thousands of them.
HOT_SIGMAS, COLD_SIGMAS, DROP_SIGMAS = 8, 5, 6
SINGLE_EXPERTS = 5  # more than this is a drift
STAND_OUT = 3
FEWEST_DROPS = 20
MOVES = 10


@dataclass(frozen=True, eq=False)
class Scene:
    """A sample beside its baseline."""

    layer_ids: NDArray[np.int64]
    phase: str
    baseline: Baseline
    sample: Sample
    difference: Difference
    thresholds: Thresholds

    @property
    def variance(self) -> float:
        """What a spread is multiplied by. One from few samples may be too small."""
        doubt = self.thresholds.noise_factor * (1 + 12 / self.baseline.samples)
        return doubt * self.baseline.variance_of(self.sample.tally[PICKS])

    @property
    def wide_layers(self) -> NDArray[np.bool_]:
        """`[layers]`: those that ran as much as the others, and use enough experts to single one out."""
        totals = self.sample.tally[PICKS].sum(axis=1)
        is_wide = np.count_nonzero(self.difference.before, axis=1) >= FEWEST_EXPERTS
        return np.asarray(is_wide & (totals >= totals.max() / 2))


def hot_and_cold(scene: Scene, held: Cells) -> tuple[Cells, Cells]:
    """The `held` ones are firing, and stay so until they are clearly back."""
    before, now, limits = scene.difference.before, scene.difference.now, scene.thresholds
    even = 1 / np.maximum(1, np.count_nonzero(before, axis=1, keepdims=True))
    # No expert is taken to be steadier than its layer is as a whole, or than pure chance.
    spread = scene.baseline.spread
    spread = np.maximum(
        spread, np.maximum(before, even / 4) * np.maximum(1, spread.sum(axis=1, keepdims=True))
    )
    sigmas = (now - before) / np.sqrt(spread * scene.variance * scene.baseline.doubt)
    is_hot = (now >= limits.hot_ratio * before) & (now >= 2 * even) & (sigmas > HOT_SIGMAS)
    is_cold = (now <= limits.cold_ratio * before) & (before >= even / 4) & (sigmas < -COLD_SIGMAS)
    is_hot |= held & (now >= before * (1 + limits.hot_ratio) / 2) & (now >= even)
    is_cold |= held & (now <= before * np.sqrt(limits.cold_ratio))
    return is_hot & scene.wide_layers[:, None], is_cold & scene.wide_layers[:, None]


def stand_out(difference: Difference) -> Cells:
    """Each request has favourites, so with few requests some experts look hot. But then others come close."""
    moves = np.abs(difference.now - difference.before) / np.sqrt(
        difference.before + 1 / difference.now.shape[1]
    )
    rises = np.sort(np.where(difference.now > difference.before, moves, 0), axis=None)
    return np.asarray(moves > STAND_OUT * rises[-min(SINGLE_EXPERTS + 1, rises.size)])


def expert_findings(scene: Scene, hot: Cells, cold: Cells) -> list[Finding]:
    findings = []
    for rule, cells, limit in (
        (HOT, hot, scene.thresholds.hot_ratio),
        (COLD, cold, scene.thresholds.cold_ratio),
    ):
        for row, expert in np.argwhere(cells).tolist():
            move = _move(scene.layer_ids, scene.difference, row, expert)
            summary = (
                f"Expert {expert} of layer {move.layer} takes {move.now:.2%} of its layer's picks, "
                f"against its usual {move.before:.2%}"
            )
            subject: dict[str, int | str] = {"layer": move.layer, "expert": expert}
            findings.append(
                Finding(rule, summary, move.now, move.before * limit, subject=subject, moves=(move,))
            )
    return findings


def collapse(scene: Scene, *, is_held: bool) -> Finding | None:
    before, now = (2 ** entropy(each) for each in (scene.difference.before, scene.difference.now))
    limit = scene.thresholds.collapse_ratio
    ratios = np.where(scene.wide_layers, now / before, 1)
    if not (layers := np.count_nonzero(ratios < (np.sqrt(limit) if is_held else limit))):
        return None
    worst = ratios.argmin()
    summary = (
        f"Routing has collapsed in {layers} of {len(ratios)} layers: layer {scene.layer_ids[worst]} uses "
        f"{now[worst]:.0f} experts in effect, against its usual {before[worst]:.0f}"
    )
    moves = largest_moves(scene.layer_ids, scene.difference)
    return Finding(COLLAPSE, summary, float(ratios[worst]), limit, moves=moves)


def token_drops(scene: Scene, *, is_held: bool) -> Finding | None:
    usual, now = scene.baseline.drop_shares, scene.sample.drop_shares
    noise = DROP_SIGMAS * np.sqrt(scene.baseline.drop_spread * scene.variance)
    limits = np.maximum(scene.thresholds.drop_share, usual + np.maximum(usual, noise))
    is_over = (now > limits) & (scene.sample.drops >= FEWEST_DROPS)
    is_over |= is_held & (now > (usual + limits) / 2)
    if not is_over.any():
        return None
    worst = (now * is_over).argmax()
    summary = (
        f"{is_over.sum()} of {len(now)} layers drop more picks than usual: layer {scene.layer_ids[worst]} "
        f"drops {now[worst]:.1%}, against its usual {usual[worst]:.1%}"
    )
    moves = largest_moves(scene.layer_ids, scene.difference)
    return Finding(DROPS, summary, float(now[worst]), float(limits[worst]), moves=moves)


def largest_moves(
    layer_ids: NDArray[np.int64], difference: Difference, limit: int = MOVES
) -> tuple[Move, ...]:
    """The experts that add most to the divergence."""
    before, now = difference.before, difference.now
    parts: Grid = (now - before) ** 2 / (now + before + TINY) * (difference.layer_bits > 0)[:, None]
    cells = np.flatnonzero(parts > 0)
    if len(cells) > limit:
        cells = cells[np.argpartition(-parts.flat[cells], limit)[:limit]]
    ordered = sorted(cells.tolist(), key=lambda cell: -parts.flat[cell])
    return tuple(_move(layer_ids, difference, *divmod(cell, parts.shape[1])) for cell in ordered)


def _move(layer_ids: NDArray[np.int64], difference: Difference, row: int, expert: int) -> Move:
    before, now = (float(each[row, expert]) for each in (difference.before, difference.now))
    return Move(int(layer_ids[row]), expert, before, now)
