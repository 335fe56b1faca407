"""Should I rebalance, what do I gain, and what must move?"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from moescope_collector.analysis.history import Grid
from moescope_collector.analysis.placement.costs import USUAL_TOP_K, Costs
from moescope_collector.analysis.placement.fresh import default_row, fresh_plan
from moescope_collector.analysis.placement.geometry import Geometry, Ids, checked_counts, checked_plan
from moescope_collector.analysis.placement.mending import keeps_groups
from moescope_collector.analysis.placement.rebalance import Rebalance, rebalance
from moescope_collector.analysis.placement.scores import layer_balances, mean_balance, noise, step_balance
from moescope_collector.analysis.placement.traffic import Traffic, split_traffic
from moescope_collector.errors import UserError

Verdict = Literal["new plan", "rebalance", "do nothing"]
CHANGING = 0.1  # of balance that a plan from scratch loses on the later traffic, for a note that it does


@dataclass(frozen=True)
class Balances:
    before: float  # under the plan in force, or else under the engines' default layout
    after: float
    from_scratch: float  # with no regard for moves


@dataclass(frozen=True)
class Savings:
    """An estimate for one replica. It takes the time of an MoE layer to follow its busiest GPU."""

    moe_share: float
    share_of_time: float
    gpu_hours_per_day: float
    money_per_day: float | None
    is_estimate: bool = True


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    reason: str
    geometry: Geometry
    layers: int
    moe_layers: int
    experts: int
    planned: Balances  # on the traffic that the plan was made from
    later: Balances | None  # on traffic that it was not
    per_step: Balances  # on single steps, drawn from the later traffic if there is any
    step_tokens: int
    is_step_assumed: bool
    moves: int | None  # slots of the MoE layers that get another expert; None without a plan in force
    bytes_to_move: int | None
    savings: Savings | None
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Advice:
    plan: Ids  # [layers, slots]
    report: Report


def place(
    counts: Any,
    gpus: int,
    slots: int,
    *,
    nodes: int = 1,
    groups: int = 1,
    current: Any = None,
    max_moves: int | None = None,
) -> Ids:
    """The expert in each slot, `[layers, slots]`, for the load `[layers, experts]`. Slots are grouped by GPU.

    `slots` counts one layer's on all GPUs. With `current`, the plan in force, few slots change, and none if
    the gain is within noise. Raises UserError for bad input. `advise` also says what the plan is worth.
    """
    counts = checked_counts(counts)
    geometry = Geometry(gpus, slots, nodes, groups).checked(*counts.shape)
    fresh, _, change = _plans(counts, geometry, current, max_moves)
    return fresh if change is None else change.proposed


def advise(
    routing: Any,
    gpus: int,
    slots: int,
    *,
    nodes: int = 1,
    groups: int = 1,
    current: Any = None,
    max_moves: int | None = None,
    later: Any = None,
    hold_out: bool = True,
    layers: int | None = None,
    costs: Costs | None = None,
) -> Advice:
    """As `place`, with a report. `routing` is a History, `[spans, layers, experts]` or `[layers, experts]`.

    The plan is scored on `later`, or else on the last quarter of the spans, which it is then not made from.
    `layers` is the model's number of layers, if dense ones follow the last with traffic.
    """
    traffic = split_traffic(routing, later, hold_out=hold_out, layers=layers)
    asked, costs, counts = Geometry(gpus, slots, nodes, groups), costs or Costs(), traffic.planned
    geometry = asked.checked(*counts.shape)
    fresh, before, change = _plans(counts, geometry, current, max_moves)
    is_routed, notes = counts.any(axis=1), [*asked.flat_notes(), *traffic.notes]
    verdict, reason, after = _decide(traffic, geometry, before, fresh, change)

    plans, scored = (before, after, fresh), counts if traffic.later is None else traffic.later
    planned = Balances(*(mean_balance(counts, plan, gpus) for plan in plans))
    on_later = Balances(*(mean_balance(scored, plan, gpus) for plan in plans))
    per_step = Balances(*(step_balance(scored, plan, gpus, costs.picks(gpus)) for plan in plans))
    if later is None and on_later.from_scratch < planned.from_scratch - CHANGING:
        notes.append(
            "The later traffic is unlike the earlier: there is little of it, or it is changing. "
            "Plan again when there is more."
        )
    if costs.top_k is None:
        notes.append(f"A token is taken to pick {USUAL_TOP_K} experts.")

    moves, expert_bytes = None, None
    if change is not None:
        moves = int((after != before)[is_routed].sum())
        expert_bytes, guesses = costs.expert_bytes(int(is_routed.sum()), counts.shape[1])
        notes += guesses if moves else []
    if moves and verdict == "do nothing":
        notes.append(
            f"The current plan has empty slots, or an expert twice on a GPU. The new one changes {moves:,} "
            "slots only to put that right, and need not be applied."
        )
    report = Report(
        verdict=verdict,
        reason=reason,
        geometry=geometry,
        layers=len(counts),
        moe_layers=int(is_routed.sum()),
        experts=counts.shape[1],
        planned=planned,
        later=None if traffic.later is None else on_later,
        per_step=per_step,
        step_tokens=costs.tokens(gpus),
        is_step_assumed=costs.step_tokens is None,
        moves=moves,
        bytes_to_move=None if moves is None or expert_bytes is None else moves * expert_bytes,
        savings=None if verdict == "do nothing" else _savings(per_step, gpus, costs),
        notes=notes,
    )
    return Advice(after, report)


def _plans(
    counts: Grid, geometry: Geometry, current: Any, max_moves: int | None
) -> tuple[Ids, Ids, Rebalance | None]:
    """From scratch, what runs now, and the way from there."""
    if current is None:
        if max_moves is not None:
            raise UserError("A budget of moves needs a current plan to move from.")
        default = default_row(counts.shape[1], Geometry(geometry.gpus, geometry.slots))
        return fresh_plan(counts, geometry), np.tile(default, (len(counts), 1)), None
    in_force = checked_plan(current, counts, geometry)
    fresh = fresh_plan(counts, geometry)
    return fresh, in_force, rebalance(counts, in_force, fresh, geometry, max_moves)


def _decide(
    traffic: Traffic, geometry: Geometry, before: Ids, fresh: Ids, change: Rebalance | None
) -> tuple[Verdict, str, Ids]:
    if change is None:
        return "new plan", "It is made from scratch, and compared with the engines' default layout.", fresh
    if not keeps_groups(before, geometry, traffic.planned.shape[1])[traffic.planned.any(axis=1)].all():
        return "rebalance", "The plan in force does not keep groups within nodes.", change.proposed
    if not change.changes.any():
        reason = f"The gain in balance, {max(0, change.gain):.3f}, is within noise ({change.noise:.3f})."
        if change.gain > change.noise:
            reason = f"There is {change.gain:.3f} of balance to gain, but not within the budget of moves."
        return "do nothing", reason, change.unchanged
    if traffic.later is None or not (layers := change.changes & traffic.later.any(axis=1)).any():
        return "rebalance", "The gain in balance is beyond noise.", change.proposed

    later, gpus = traffic.later[layers], geometry.gpus
    old, new = before[layers], change.proposed[layers]
    gain = (layer_balances(later, new, gpus) - layer_balances(later, old, gpus)).mean()
    # Sampling cannot flatter a plan that never saw the sample. It only blurs the mean over the layers.
    blur = 2 * noise(later, new, gpus, with_sampling=True).mean() / np.sqrt(len(later))
    chance = max(blur, noise(later, new, gpus, with_sampling=False).mean())
    if gain > chance:
        return (
            "rebalance",
            "The gain in balance is beyond noise, and holds on later traffic.",
            change.proposed,
        )
    reason = f"On later traffic, new places would gain {gain:.3f} in balance, and noise is {chance:.3f}."
    return "do nothing", reason, change.unchanged


def _savings(per_step: Balances, gpus: int, costs: Costs) -> Savings | None:
    if costs.moe_share is None:
        return None
    share = costs.moe_share * (1 - per_step.before / per_step.after)
    hours = share * gpus * 24
    return Savings(costs.moe_share, share, hours, costs.gpu_price and hours * costs.gpu_price)
