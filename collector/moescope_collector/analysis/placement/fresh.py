"""A plan from scratch."""

from collections.abc import Callable
from functools import partial

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import Geometry, Ids, Mask
from moescope_collector.analysis.placement.packing import pack
from moescope_collector.analysis.placement.scores import layer_balances
from moescope_collector.analysis.placement.search import search
from moescope_schema.balance import even_slot_loads

USUAL_GROUPS = 8  # DeepSeek's. Where a model has none, spreading neighbouring ids does no harm.
GOOD_BALANCE = 0.98
SMALL_PLAN = 2**13  # slots in all rows and starts; up to here, more searching costs next to nothing
MAX_STARTS = 8
LEAST_GAIN = 1e-7
LEAST_GAIN_IN_PAIRS = 0.02  # with two slots on a GPU, a smaller gain cost more than that on later traffic
# For `pack`. The second is for nodes of several groups. Each did best on DeepSeek-V3's later traffic.
COPY_DISCOUNT, NODE_DISCOUNT = 0.2, 0.5


def fresh_plan(counts: Grid, geometry: Geometry) -> Ids:
    """`[layers, slots]` from checked `[layers, experts]`."""
    layers, experts = counts.shape
    plan = np.tile(default_row(experts, geometry), (layers, 1))
    is_routed = counts.any(axis=1)
    loads, nodes = relative(counts[is_routed]), geometry.nodes
    group_size = -(-experts // (geometry.groups if geometry.groups > 1 else USUAL_GROUPS))
    if nodes == 1:
        plan[is_routed] = _even(loads, geometry, group_size, COPY_DISCOUNT)
        return plan

    by_group = relative(loads.reshape(len(loads), geometry.groups, -1).sum(axis=2))
    groups = _even(by_group, Geometry(nodes, geometry.groups), geometry.groups, 0)  # a node's are adjacent
    members = (groups[..., None] * group_size + np.arange(group_size)).reshape(len(loads), experts)
    by_node = relative(np.take_along_axis(loads, members, axis=1).reshape(-1, experts // nodes))
    discount = NODE_DISCOUNT if geometry.groups > nodes else COPY_DISCOUNT
    held = _even(by_node, Geometry(geometry.gpus // nodes, geometry.slots // nodes), group_size, discount)
    plan[is_routed] = np.take_along_axis(members.reshape(by_node.shape), held, axis=1).reshape(len(loads), -1)
    return plan


def default_row(experts: int, geometry: Geometry) -> Ids:
    """`[slots]`: the experts in order, then round again, as the engines start. Each node has its own."""
    node, slot = np.divmod(np.arange(geometry.slots), geometry.slots // geometry.nodes)
    per_node = experts // geometry.nodes
    return np.asarray(node * per_node + slot % per_node)


def relative(counts: Grid) -> Grid:
    """Each row over its mean. Idle experts get a trace of load, so that they too are spread."""
    loads = counts / np.maximum(counts.max(axis=1, keepdims=True), np.finfo(float).tiny) + 1e-8
    return np.asarray(loads / loads.mean(axis=1, keepdims=True))


def _even(loads: Grid, geometry: Geometry, group_size: int, copy_discount: float) -> Ids:
    """`[rows, slots]`: a quick packing, and then a search where that is cheap or the packing is poor."""
    gpus, is_paired = geometry.gpus, geometry.per_gpu == 2
    discount = 0 if is_paired else copy_discount  # in pairs, any copy can set the peak
    packer = partial(pack, gpus=gpus, slots=geometry.slots, group_size=group_size, copy_discount=discount)
    packed = packer(loads)
    held, balances = packed.copy(), layer_balances(loads, packed, gpus)

    def improve(rows: Mask, starts: int) -> None:
        if rows.any():
            held[rows] = _searched(loads[rows], held[rows], geometry, packer, starts)

    if starts := min(MAX_STARTS, SMALL_PLAN // held.size):
        improve(balances < 1, starts)
        return held
    improve(balances < GOOD_BALANCE, 1)
    if is_paired:
        aim = _folded_balances(loads, packed) - LEAST_GAIN
        improve(layer_balances(loads, held, gpus) < aim, MAX_STARTS)
        is_slight = layer_balances(loads, held, gpus) < balances + LEAST_GAIN_IN_PAIRS
        held = np.where((is_slight & (balances >= aim))[:, None], packed, held)
    return held


def _searched(loads: Grid, held: Ids, geometry: Geometry, packer: Callable[[Grid], Ids], starts: int) -> Ids:
    """With few slots a search is soon stuck, so it can also start from plans for other loads."""
    rows, loads = len(held), np.tile(loads, (starts, 1))
    if starts > 1:
        others = loads[rows:] * np.random.default_rng(0).lognormal(0, 0.3, loads[rows:].shape)
        held = np.vstack([held, packer(others)])
    path = search(loads, held, geometry)
    # Each change, and any other start, gives up some of the packing's caution, so it has to win something.
    worth = path.balances - LEAST_GAIN * np.arange(len(path.balances))[:, None]
    best_start = (worth.max(axis=0).reshape(starts, rows) - LEAST_GAIN * np.arange(starts)[:, None]).argmax(0)
    return np.asarray(path.plan_after(worth.argmax(axis=0))[best_start * rows + np.arange(rows)])


def _folded_balances(loads: Grid, held: Ids) -> Grid:
    """`[rows]`, with the busiest copy beside the idlest, and so on, even if they are of one expert."""
    ranked = np.sort(even_slot_loads(loads, held), axis=1)
    pairs = ranked + ranked[:, ::-1]
    return np.asarray(pairs.mean(axis=1) / pairs.max(axis=1))
