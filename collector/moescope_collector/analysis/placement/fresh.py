"""A plan from scratch."""

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import Geometry, Ids
from moescope_collector.analysis.placement.packing import pack
from moescope_collector.analysis.placement.scores import layer_balances
from moescope_collector.analysis.placement.search import search

USUAL_GROUPS = 8  # DeepSeek's. Where a model has none, spreading neighbouring ids does no harm.
GOOD_BALANCE = 0.98
SMALL_PLAN = 2**13  # slots in all rows and starts; up to here, more searching costs next to nothing
MAX_STARTS = 8
LEAST_GAIN = 1e-7


def fresh_plan(counts: Grid, geometry: Geometry) -> Ids:
    """`[layers, slots]` from checked `[layers, experts]`."""
    layers, experts = counts.shape
    plan = np.tile(default_row(experts, geometry), (layers, 1))
    is_routed = counts.any(axis=1)
    loads, nodes = relative(counts[is_routed]), geometry.nodes
    group_size = -(-experts // (geometry.groups if geometry.groups > 1 else USUAL_GROUPS))
    if nodes == 1:
        plan[is_routed] = _even(loads, geometry, group_size)
        return plan

    by_group = relative(loads.reshape(len(loads), geometry.groups, -1).sum(axis=2))
    groups = _even(by_group, Geometry(nodes, geometry.groups), geometry.groups)  # [layers, groups], by node
    members = (groups[..., None] * group_size + np.arange(group_size)).reshape(len(loads), experts)
    by_node = relative(np.take_along_axis(loads, members, axis=1).reshape(-1, experts // nodes))
    held = _even(by_node, Geometry(geometry.gpus // nodes, geometry.slots // nodes), group_size)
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


def _even(loads: Grid, geometry: Geometry, group_size: int) -> Ids:
    held = pack(loads, geometry.gpus, geometry.slots, group_size)
    starts = min(MAX_STARTS, SMALL_PLAN // held.size)
    is_poor = layer_balances(loads, held, geometry.gpus) < (1 if starts else GOOD_BALANCE)
    if not is_poor.any():
        return held
    loads, tries = np.tile(loads[is_poor], (max(1, starts), 1)), held[is_poor]
    rows = len(tries)
    if starts > 1:  # With few slots a search is soon stuck, so it also starts from plans for other loads.
        others = loads[rows:] * np.random.default_rng(0).lognormal(0, 0.3, loads[rows:].shape)
        tries = np.vstack([tries, pack(others, geometry.gpus, geometry.slots, group_size)])
    path = search(loads, tries, geometry)
    # Each change, and any other start, gives up some of the packing's caution, so it has to win something.
    worth = path.balances - LEAST_GAIN * np.arange(len(path.balances))[:, None]
    best_start = (
        worth.max(axis=0).reshape(-1, rows) - LEAST_GAIN * np.arange(len(tries) // rows)[:, None]
    ).argmax(axis=0)
    held[is_poor] = path.plan_after(worth.argmax(axis=0))[best_start * rows + np.arange(rows)]
    return held
