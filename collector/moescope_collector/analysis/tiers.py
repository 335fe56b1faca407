"""Sorts each layer's experts into hot, warm and cold, and scores that on later traffic."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis import divergence
from moescope_collector.analysis.history import Grid, Span
from moescope_collector.errors import UserError

TIERS = ("hot", "warm", "cold")
HOT, WARM, COLD = range(3)
MEASURES = ("tokens", "gate", "both")
ROUNDING = 1e-9  # in a sum of shares


@dataclass(frozen=True)
class Size:
    """Of a tier in each layer: a share of the traffic, or else a number of experts."""

    share: float | None = None
    experts: int = 0


@dataclass(frozen=True, eq=False)
class Traffic:
    """Each grid is `[layers, experts]`."""

    tokens: Grid
    gate_mass: Grid | None  # the sum of the weights that the router gave the expert's picks


@dataclass(frozen=True, eq=False)
class Tiers:
    layer_ids: NDArray[np.int64]  # [layers], those with traffic
    tier: NDArray[np.int64]  # [layers, experts], each HOT, WARM or COLD
    order: NDArray[np.int64]  # [layers, experts], the experts from the hottest down
    by: str
    chosen_from: Traffic
    later: Traffic | None

    def shares(self, grid: Grid | None) -> list[float | None]:
        """Each tier's part of the whole."""
        if grid is None or not grid.any():
            return [None] * len(TIERS)
        return [float(grid[self.tier == tier].sum() / grid.sum()) for tier in range(len(TIERS))]

    def layer_shares(self, grid: Grid, tier: int) -> NDArray[np.float64]:
        """`[layers]`: the tier's part of each layer."""
        return np.asarray((divergence.shares(grid) * (self.tier == tier)).sum(axis=1))


def make_tiers(span: Span, later: Span | None, hot: Size, cold: Size, by: str | None = None) -> Tiers:
    """By default by both measures where gate weights are known, and otherwise by tokens."""
    layer_ids, experts = span.layer_ids[span.counts.any(axis=1)], span.counts.shape[1]
    traffic = _traffic(span, layer_ids)
    by = by or ("tokens" if traffic.gate_mass is None else "both")
    grids = [] if by == "gate" else [traffic.tokens]
    if by != "tokens":
        if traffic.gate_mass is None:
            raise UserError(f"--by {by} needs gate weights for every layer, and this routing lacks them.")
        grids.append(traffic.gate_mass)
    _check_sizes(hot, cold, experts)
    shares = np.array([divergence.shares(grid) for grid in grids])  # [measures, layers, experts]
    # An expert is as hot as it is by either measure, so a rare one with large weights does not end up cold.
    order = np.argsort(-shares.max(axis=0), axis=1, kind="stable")
    ranked = np.take_along_axis(shares, order[None], axis=2)
    hot_count, cold_count = np.full(len(order), hot.experts), np.full(len(order), cold.experts)
    if hot.share is not None:  # the fewest that reach it by every measure
        before = (ranked.cumsum(axis=2) - ranked).min(axis=0)
        hot_count = np.minimum((before < hot.share - ROUNDING).sum(axis=1), experts - cold_count)
    if cold.share is not None:  # the most that stay within it by every measure
        cold_count = (ranked[:, :, ::-1].cumsum(axis=2).max(axis=0) <= cold.share + ROUNDING).sum(axis=1)
    rank = np.argsort(order, axis=1)
    tier = np.where(
        rank < hot_count[:, None], HOT, np.where(rank >= experts - cold_count[:, None], COLD, WARM)
    )
    return Tiers(layer_ids, tier, order, by, traffic, _later(later, layer_ids, experts) if later else None)


def _check_sizes(hot: Size, cold: Size, experts: int) -> None:
    if hot.experts + cold.experts > experts:
        raise UserError(
            f"--hot and --cold ask for {hot.experts + cold.experts} experts, and a layer has {experts}."
        )
    if (hot.share or 0) + (cold.share or 0) > 1 + ROUNDING:
        raise UserError("--hot and --cold add up to more than 100%.")


def _later(span: Span, layer_ids: NDArray[np.int64], experts: int) -> Traffic:
    if span.counts.shape[1] != experts:
        raise UserError(f"The later traffic has {span.counts.shape[1]} experts per layer, not {experts}.")
    if len(missing := np.setdiff1d(layer_ids, span.layer_ids)):
        raise UserError(f"The later traffic has no layer {missing[0]}. Is it of the same model?")
    if not (traffic := _traffic(span, layer_ids)).tokens.any():
        raise UserError("The later traffic has no picks in the layers that the earlier has.")
    return traffic


def _traffic(span: Span, layer_ids: NDArray[np.int64]) -> Traffic:
    row_of = {layer: row for row, layer in enumerate(span.layer_ids.tolist())}
    rows = [row_of[layer] for layer in layer_ids.tolist()]
    tokens = span.counts[rows]
    if span.gate_sums is None:
        return Traffic(tokens, None)
    mass = np.abs(span.gate_sums[rows])
    is_known = ~np.isnan(mass)
    known_mass, known_tokens = (grid.sum(axis=1, keepdims=True, where=is_known) for grid in (mass, tokens))
    if (tokens.any(axis=1, keepdims=True) & (known_mass == 0)).any():
        return Traffic(tokens, None)
    # An expert that was picked only where weights were not recorded gets its layer's mean weight.
    return Traffic(
        tokens, np.where(is_known, mass, tokens * known_mass / np.where(known_tokens, known_tokens, 1))
    )
