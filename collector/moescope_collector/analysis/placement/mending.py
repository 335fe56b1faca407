"""Makes a plan in force valid, or gives it another plan's nodes and copies, in few moves."""

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.geometry import (
    EMPTY,
    Geometry,
    Ids,
    Mask,
    copies_of,
    sum_by_expert,
)
from moescope_schema.balance import gpu_loads


def homes(guide: Ids, in_force: Ids, geometry: Geometry, experts: int) -> Ids:
    """`[layers, experts]`: each one's node. The guide's sets of groups go where most of them are."""
    layers, nodes, group_size = len(guide), geometry.nodes, experts // geometry.groups
    row, node = np.arange(layers), np.arange(geometry.slots) * nodes // geometry.slots
    sets = np.zeros((layers, geometry.groups + 1), np.intp)  # the last column takes the empty slots
    sets[row[:, None], guide // group_size] = node
    pairs = sets[row[:, None], in_force // group_size] * nodes + node
    overlap = sum_by_expert(pairs, in_force != EMPTY, nodes * nodes).reshape(layers, nodes, nodes)
    node_of_set = np.zeros((layers, nodes), np.intp)
    for _ in range(nodes):
        chosen, home = np.divmod(overlap.reshape(layers, -1).argmax(axis=1), nodes)
        node_of_set[row, chosen] = home
        overlap[row, chosen], overlap[row, :, home] = -1, -1
    return np.take_along_axis(node_of_set, sets[:, :-1], axis=1).repeat(group_size, axis=1)


def keeps_groups(plan: Ids, geometry: Geometry, experts: int) -> Mask:
    """`[layers]`: whether every group is in one node, and every node has as many."""
    by_node = np.where(plan == EMPTY, EMPTY, plan // (experts // geometry.groups))
    groups = np.count_nonzero(copies_of(by_node.reshape(len(plan) * geometry.nodes, -1), geometry.groups), 1)
    return np.asarray((groups.reshape(len(plan), -1) == geometry.groups // geometry.nodes).all(axis=1))


def mend(loads: Grid, in_force: Ids, geometry: Geometry, home: Ids, wanted: Ids) -> Ids:
    """A valid plan, with each expert in its `home` node and, where they fit, in its `wanted` copies."""
    node = np.arange(geometry.slots) * geometry.nodes // geometry.slots
    is_stray = np.take_along_axis(home, in_force, axis=1) != node
    held = np.where(is_stray | _is_repeat(in_force, geometry), EMPTY, in_force)
    wanted = wanted.copy()
    rows = np.arange(len(held))
    while True:
        copies = copies_of(held[rows], loads.shape[1])
        is_open = (copies < wanted[rows]).any(axis=1) | (held[rows] == EMPTY).any(axis=1)
        rows, copies = rows[is_open], copies[is_open]
        if not len(rows):
            return held
        experts, slots = _next_copy(loads[rows], held[rows], geometry, home[rows], wanted[rows] - copies)
        fits = slots >= 0
        held[rows[fits], slots[fits]] = experts[fits]
        wanted[rows[~fits], experts[~fits]] -= 1


def _is_repeat(plan: Ids, geometry: Geometry) -> Mask:
    """`[layers, slots]`: whether an earlier slot of the GPU holds the same expert."""
    by_gpu = plan.reshape(-1, geometry.per_gpu)
    order = np.argsort(by_gpu, axis=1, kind="stable")
    is_repeat = np.zeros(by_gpu.shape, bool)
    np.put_along_axis(is_repeat, order[:, 1:], np.diff(np.take_along_axis(by_gpu, order, 1)) == 0, axis=1)
    return is_repeat.reshape(plan.shape)


def _next_copy(loads: Grid, held: Ids, geometry: Geometry, home: Ids, lacking: Ids) -> tuple[Ids, Ids]:
    """An expert and a slot for it in each row, or -1 for the slot if there is none."""
    row, gpu = np.arange(len(held))[:, None], np.arange(geometry.slots) // geometry.per_gpu
    node = gpu * geometry.nodes // geometry.gpus
    copies = copies_of(held, loads.shape[1])
    shares, total = loads / (copies + 1), loads.sum(axis=1, keepdims=True)
    slot_loads = (loads / np.maximum(copies, 1))[row, held] * (held != EMPTY)
    others = gpu_loads(slot_loads, geometry.gpus)[:, gpu] - slot_loads  # of the slot's GPU, without it

    # Experts with no copy go first, then the busiest: into an empty slot, or else over a copy too many.
    needy = np.where(lacking > 0, shares + (copies == 0) * total, -1).argmax(axis=1, keepdims=True)
    has_it = gpu_loads(held == needy, geometry.gpus)[:, gpu] > 0
    is_free = ((held == EMPTY) | (lacking[row, held] < 0)) & ~has_it & (node == home[row, needy])
    roomiest = np.where(is_free, others + (held != EMPTY) * total, np.inf).argmin(axis=1, keepdims=True)
    roomiest[~is_free[row, roomiest]] = -1

    # Once none is lacking, an empty slot takes the copy that brings its GPU nearest to a fair load.
    gap = (held == EMPTY).argmax(axis=1, keepdims=True)
    is_there = copies_of(np.where(gpu == gpu[gap], held, EMPTY), loads.shape[1]) > 0
    misfit = np.abs(others[row, gap] + shares - total / geometry.gpus)
    filler = np.where(is_there | (home != node[gap]), np.inf, misfit).argmin(axis=1, keepdims=True)

    is_lacking = lacking[row, needy] > 0
    return np.where(is_lacking, needy, filler)[:, 0], np.where(is_lacking, roomiest, gap)[:, 0]
