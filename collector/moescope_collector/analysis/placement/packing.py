"""Fills GPUs from nothing, quickly. A row is one layer, or one node's part of a layer.

Many packings are about equally even for one load. This one leans to those that stay even when the load
changes, in the two ways that it does most: a whole group of experts gains or loses traffic, or the hot
experts all get hotter or cooler. So every GPU gets a like share of each group, and of the hot experts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import EMPTY, Floats, Ids

# Of a heavy GPU, in each round: later ones serve the worst.
PARTNERS = (1, 1, 1, 1, 2, 2, 3, 3, 5, 5, 8, 8, 11, 11)
FIRST_CAUTION, LAST_CAUTION = 0.1, 1e-3  # how much a change of load counts, beside the load itself
MAX_OFFERS = 12  # of a GPU's slots, in one round
FEW_GPUS = 8
MOST_DISCOUNTED = 4  # copies. Past that, a larger discount would starve the hottest experts
FILLS_A_GPU = 0.6  # of its fair load: a copy this busy sets the peak, so its claim is never discounted


@dataclass(frozen=True, eq=False)
class Hands:
    """What the GPUs hold, as `[slots of a GPU, rows x gpus]`: NumPy is quickest along a long last axis."""

    experts: NDArray[np.int16]
    loads: Floats
    heats: Floats  # how fast the load grows when hot experts get hotter


def pack(loads: Grid, gpus: int, slots: int, group_size: int, copy_discount: float) -> Ids:
    """`[rows, slots]` from `[rows, experts]`, whose loads are positive, and about 1 on average.

    A second copy removes more risk than a third, and `copy_discount` is how much it is preferred.
    """
    # glibc gives freed memory back after every round, which triples the time, until it has seen a block this
    # large freed. The block's pages are never touched.
    np.empty(2**23, np.uint8)
    rows, experts = loads.shape
    copies = _copies(loads, gpus, slots, copy_discount)
    shares = (loads / copies).astype(np.float32)
    held = _deal(shares, copies, gpus)
    cells = held + np.arange(rows).repeat(gpus) * experts
    hands = Hands(held, shares.take(cells), (shares * np.sqrt(loads, dtype=np.float32)).take(cells))
    if gpus > 1 and len(held) > 2:  # two to a GPU, the deal cannot be bettered
        repeats = 1 + (len(held) > 8) + (len(held) > 24)  # more slots take more swaps
        rounds = np.repeat(PARTNERS, repeats)
        # A round costs the square of its offers. With many GPUs to trade with, fewer of them do as well.
        stride = max(repeats if gpus > FEW_GPUS else 1, -(-len(held) // MAX_OFFERS))
        cautions = np.geomspace(FIRST_CAUTION, LAST_CAUTION / len(held) ** 2, len(rounds))
        for turn, (partners, caution) in enumerate(zip(rounds.tolist(), cautions.tolist(), strict=True)):
            pairs = _match(hands, gpus, min(partners, gpus - 1), turn)
            _trade(hands, pairs, slice(turn % stride, None, stride), group_size, caution)
    return held.T.reshape(rows, slots).astype(np.intp)


def _copies(loads: Grid, gpus: int, slots: int, discount: float) -> Ids:
    """`[rows, experts]`. Each spare slot goes to the expert whose copies are busiest, up to one a GPU."""
    rows, experts = loads.shape
    copies, claims = np.ones(loads.size, np.intp), loads.copy()
    first = np.arange(rows) * experts
    for _ in range(slots - experts):
        busiest = first + claims.argmax(axis=1)
        copies[busiest] = count = copies[busiest] + 1
        share = loads.take(busiest) * (1 / count + 1e-6)  # in a tie, one more copy relieves all the others
        discounted = share / np.minimum(count, MOST_DISCOUNTED) ** discount
        claim = np.where(share > FILLS_A_GPU * experts / gpus, share, discounted)
        claims.put(busiest, np.where(count < gpus, claim, -1))
    return copies.reshape(rows, experts)


def _deal(shares: Floats, copies: Ids, gpus: int) -> NDArray[np.int16]:
    """Deals the copies out like cards, the busiest first. In each round, the lightest GPU is served first."""
    rows = len(shares)
    row = np.arange(rows)[:, None]
    busiest_first = shares.shape[1] - 1 - _ascending(shares[:, ::-1])[:, ::-1]  # of equals, the lowest id
    deck = busiest_first.ravel().repeat(copies[row, busiest_first].ravel()).reshape(rows, -1, gpus)
    held = np.full((deck.shape[1] + 1, rows, gpus), EMPTY, np.int16)
    loads = np.zeros((rows, gpus), np.float32)
    for turn, cards in enumerate(deck.transpose(1, 0, 2)):
        # Only a round's first expert can have had copies in the round before. It passes over their GPUs.
        first, last_in_line = cards[:, :1], loads.max(axis=1, keepdims=True) + 1
        waits = np.empty((rows, gpus), bool)
        waits[row, _ascending(loads + (held[turn] == first) * last_in_line)] = cards != first
        held[turn + 1][row, _ascending(loads + waits * last_in_line)] = cards
        loads += shares[row, held[turn + 1]]
    return held[1:].reshape(-1, rows * gpus)


def _match(hands: Hands, gpus: int, partners: int, turn: int) -> Ids:
    """`[2, partners, heavy GPUs]`: the heaviest GPUs of each row, each beside lighter ones of its own."""
    by_row = hands.loads.sum(axis=0).reshape(-1, gpus)
    lightest_first = _ascending(by_row).T + np.arange(len(by_row)) * gpus
    heavy = np.arange(gpus // (partners + 1))
    ranks = np.empty((2, partners, len(heavy)), np.intp)
    ranks[0] = -1 - heavy
    ranks[1] = np.arange(partners)[:, None] * len(heavy) + (heavy + turn % 4) % len(heavy)
    return np.asarray(lightest_first[ranks].reshape(2, partners, -1))


def _trade(hands: Hands, pairs: Ids, offers: slice, group_size: int, caution: float) -> None:
    """Each heavy GPU makes its best swap with one of its partners, in place."""
    per_gpu, columns = hands.experts.shape
    arrays: tuple[NDArray[Any], ...] = (hands.experts, hands.loads, hands.heats)
    experts, loads, heats = (each.take(pairs, axis=1) for each in arrays)  # [slots of a GPU, *pairs.shape]

    # What each swap adds to the sum of squares over GPUs: [its offers, the other's, partners, heavy GPUs]
    change = _evening(heats, offers) + _mixing(experts, loads, offers, group_size)
    change *= caution
    change += _evening(loads, offers)

    by_trader = change.reshape(-1, pairs.shape[2])
    best = by_trader.argmin(axis=0)
    traders = np.flatnonzero(by_trader[best, np.arange(len(best))] < 0)
    *chosen, partner = np.unravel_index(best[traders], change.shape[:3])
    cells = np.arange(per_gpu)[offers].take(chosen) * columns + pairs[:, partner, traders]
    for each in arrays:
        each.put(cells, each.take(cells[::-1]))


def _evening(values: Floats, offers: slice) -> Floats:
    totals = values.sum(axis=0)
    moved = values[offers, None, 0] - values[offers, 1]
    return np.asarray(moved * (moved - (totals[0] - totals[1])))


def _mixing(experts: NDArray[np.int16], loads: Floats, offers: slice, group_size: int) -> Floats:
    """As `_evening`, for the load of each group. Infinite where a GPU would get an expert that it holds."""
    groups, offered = experts // group_size, loads[offers]
    kin_here = (groups[offers, None] == groups).astype(np.float32)
    kin_there = (groups[offers, None] == groups[:, ::-1]).astype(np.float32)
    lead = np.einsum("ij...,j...->i...", kin_here, loads)
    lead -= np.einsum("ij...,j...->i...", kin_there, loads[:, ::-1])
    alone = offered * (offered - lead)
    alone[(experts[offers, None] == experts[:, ::-1]).any(axis=1)] = np.inf
    together = kin_there[:, offers, 0] * (2 * offered[:, None, 0]) * offered[:, 1]
    return np.asarray(alone[:, None, 0] + alone[:, 1] - together)


def _ascending(values: Floats) -> Ids:
    """A stable argsort of each row, quicker than NumPy's. Positive floats sort as their bits do."""
    keys = values.view(np.int32).astype(np.intp) << 16 | np.arange(values.shape[1])
    keys.sort(axis=1)
    return keys & 0xFFFF
