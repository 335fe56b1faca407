"""From the plan in force: most of the gain, for few moves."""

from dataclasses import dataclass

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.fresh import relative
from moescope_collector.analysis.placement.geometry import Geometry, Ids, Mask, copies_of
from moescope_collector.analysis.placement.mending import homes, keeps_groups, mend
from moescope_collector.analysis.placement.scores import layer_balances, noise
from moescope_collector.analysis.placement.search import Path, search
from moescope_collector.errors import UserError

# Moving this share of a layer's slots has to win as much as its noise. Being a price, and not a share of the
# gain, it leaves a plan alone that it has just made.
MOVES_PER_NOISE = 0.04
MOST_NOISE = 0.013  # in that price. With two slots on a GPU, noise would make moves too dear to be made
DISCOUNT = 0.7  # on that many moves, once serving is to be disturbed anyway
CLEAR_GAIN = 3  # times its noise, for a layer to change when the model as a whole need not


@dataclass(frozen=True, eq=False)
class Rebalance:
    proposed: Ids  # [layers, slots]
    unchanged: Ids  # the plan in force, but for what it takes to make it valid and no worse
    changes: Mask  # [layers], where the gain is beyond noise
    gain: float  # in balance, that was on offer before noise and the budget were considered
    noise: float


def rebalance(
    counts: Grid, in_force: Ids, fresh: Ids, geometry: Geometry, max_moves: int | None
) -> Rebalance:
    """`fresh` is the plan from scratch for the same counts. All three have a row for each layer."""
    experts, gpus = counts.shape[1], geometry.gpus
    loads, is_routed = relative(counts), counts.any(axis=1)
    guide = np.where(keeps_groups(in_force, geometry, experts)[:, None], in_force, fresh)
    valid = mend(
        loads, in_force, geometry, homes(guide, in_force, geometry, experts), np.ones_like(loads, int)
    )
    repairs = (valid != in_force).sum(axis=1)
    budget = _budget(max_moves, int(repairs[is_routed].sum()), int(repairs[~is_routed].sum()))
    counts, loads = counts[is_routed], loads[is_routed]
    in_force, fresh = in_force[is_routed], fresh[is_routed]

    # Single changes cannot move a group, and seldom undo a bad choice of copies. A second start does both.
    fresh_homes = homes(fresh, in_force, geometry, experts)
    recast = mend(loads, in_force, geometry, fresh_homes, copies_of(fresh, experts))
    before, best = (layer_balances(loads, plan, gpus) for plan in (in_force, fresh))
    cheap_moves = MOVES_PER_NOISE * geometry.slots
    price = np.minimum(noise(counts, fresh, gpus, with_sampling=False), MOST_NOISE) / cheap_moves + 1e-9
    best_worth = np.full(len(loads), -np.inf)

    def can_pay(balances: Grid, moves: Ids) -> Mask:
        """Whether reaching the aim with no further move would beat every stop so far."""
        cost = price * _charged(moves, cheap_moves)
        return np.asarray(best - cost > np.maximum(best_worth, balances - cost, out=best_worth))

    paths = [search(loads, start, geometry, best, in_force, can_pay) for start in (valid[is_routed], recast)]

    gains = layer_balances(loads, _best_buy(paths, price), gpus) - before
    chance = noise(counts, fresh, gpus, with_sampling=True) + 1e-9
    changes = np.zeros_like(is_routed)
    clear = CLEAR_GAIN * chance
    changes[is_routed] = (gains > clear) | (np.minimum(gains, clear).mean() > chance.mean())
    proposed, unchanged = valid.copy(), valid
    enough = np.where(changes[is_routed], np.inf, before)
    proposed[is_routed] = _best_buy(paths, price, enough, budget, cheap_moves)
    unchanged[is_routed] = _best_buy(paths, price, before, budget)
    changes &= (proposed != unchanged).any(axis=1)
    return Rebalance(proposed, unchanged, changes, float(gains.mean()), float(chance.mean()))


def _budget(max_moves: int | None, repairs: int, idle_repairs: int) -> float:
    """Room is left for layers without traffic if there is any, since they may yet have weights."""
    if max_moves is None:
        return np.inf
    if max_moves < 0:
        raise UserError(f"The budget of moves cannot be negative, as {max_moves} is.")
    if max_moves < repairs:
        raise UserError(
            f"A budget of {max_moves:,} moves is too small. It takes {repairs:,} to make the current plan "
            "valid: no empty slot, no expert twice on a GPU, and no group across nodes."
        )
    return max(repairs, max_moves - idle_repairs)


def _charged(moves: Ids, cheap_moves: float) -> Grid:
    return np.asarray(moves - DISCOUNT * np.minimum(moves, cheap_moves))


def _best_buy(
    paths: list[Path],
    price: Grid,
    enough: Grid | float = np.inf,
    budget: float = np.inf,
    cheap_moves: float = 0,
) -> Ids:
    """The best stop for each layer, on either path. A balance above `enough` is worth no more.

    Over budget, the price of a move rises until they all fit.
    """
    balances = np.minimum(np.concatenate([path.balances for path in paths]), enough)  # [stops, layers]
    moves = np.concatenate([path.moves for path in paths])
    layer, charged = np.arange(moves.shape[1]), _charged(moves, cheap_moves)

    def stops_at(least_price: float) -> Ids:
        prices = np.maximum(price, least_price * (1 + 1e-6 * layer))  # so that like layers need not act alike
        return np.asarray((balances - prices * charged).argmax(axis=0))

    low, high = 0.0, 1 / (1 - DISCOUNT)  # no move wins a balance of 1
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if moves[stops_at(middle), layer].sum() > budget else (low, middle)
    stops, first = stops_at(high), len(paths[0].moves)
    return np.where((stops < first)[:, None], paths[0].plan_after(stops), paths[1].plan_after(stops - first))
