"""Which size should I buy? A plan for each number of GPUs and spare slots."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from moescope_collector.analysis.placement.costs import Costs, check_amount
from moescope_collector.analysis.placement.fresh import fresh_plan
from moescope_collector.analysis.placement.geometry import Geometry, slots_for
from moescope_collector.analysis.placement.scores import mean_balance, step_balance
from moescope_collector.analysis.placement.traffic import Traffic, split_traffic
from moescope_collector.errors import UserError

USUAL_GPUS = (2, 4, 8, 16, 32, 48, 64, 72, 96, 144)
USUAL_SPARE = (0, 1 / 8, 1 / 4, 1 / 2)  # of the experts
USUAL_WEIGHTS_GB = 40  # half of an 80 GB card, which leaves the rest to attention and its cache
MAX_SIZES = 64
NEAR = 0.01  # in efficiency: no reason to spend more memory


@dataclass(frozen=True)
class Size:
    gpus: int
    slots: int
    spare: int
    weights_gb: float | None  # of the experts, on each GPU
    fits: bool
    planned: float
    later: float | None
    per_step: float
    efficiency: float  # the share of the GPUs' time that is not spent waiting for the busiest
    useful_gpus: float
    price_per_useful_hour: float | None
    is_best_spare: bool = False  # for its number of GPUs


@dataclass(frozen=True)
class Sweep:
    sizes: list[Size]
    best: Size | None
    replicas: int  # of the best, to meet the need
    answer: str
    notes: list[str]


def sweep(
    routing: Any,
    gpus: Sequence[int] = (),
    spare: Sequence[int] = (),
    *,
    gpus_per_node: int | None = None,
    groups: int = 1,
    gpu_tokens: float | None = None,
    need: float | None = None,
    weights_gb: float | None = None,
    later: Any = None,
    costs: Costs | None = None,
    progress: Callable[[list[Geometry]], Iterable[Geometry]] = iter,
) -> Sweep:
    """Spare slots are rounded up until all GPUs have as many. A step has `gpu_tokens` for each GPU.

    `need` is the work to do, in perfectly balanced GPUs, and `weights_gb` what one GPU can give to experts.
    """
    traffic, costs = split_traffic(routing, later), costs or Costs()
    check_amount("The need", need, 1e9)
    check_amount("The memory for weights", weights_gb, 1e9)
    check_amount("The tokens for each GPU", gpu_tokens, 1e5)
    layers, experts = int(traffic.planned.any(axis=1).sum()), traffic.planned.shape[1]
    geometries, size_notes = _geometries(len(traffic.planned), experts, gpus, spare, gpus_per_node, groups)
    expert_bytes, guesses = costs.expert_bytes(layers, experts)
    if weights_gb and not expert_bytes:
        raise UserError("A limit on the weights needs the size of an expert.")
    slot_gb, limit_gb = expert_bytes and expert_bytes * layers / 1e9, weights_gb or USUAL_WEIGHTS_GB
    sizes = [
        _size(
            traffic,
            each,
            replace(costs, step_tokens=gpu_tokens and gpu_tokens * each.gpus),
            slot_gb,
            limit_gb,
        )
        for each in progress(geometries)
    ]
    choices = [_best_spare(sizes, count) for count in sorted({size.gpus for size in sizes if size.fits})]
    sizes = [replace(size, is_best_spare=size in choices) for size in sizes]

    notes = [*traffic.notes, *size_notes, *guesses]
    notes.append(f"A step has {replace(costs, step_tokens=gpu_tokens).tokens(1):,} tokens for each GPU.")
    if slot_gb:
        notes.append(f"A GPU can hold {limit_gb:g} GB of expert weights.")
    else:
        notes.append("The size of an expert is unknown, so every size is taken to fit in memory.")
    if costs.moe_share is None:
        notes.append("The MoE share of a step is unknown, so efficiency is that of the MoE layers alone.")
    if traffic.later is None:
        notes.append("There is no later traffic to score on, which flatters large sizes the most.")
    return Sweep(sizes, *_choose([size for size in sizes if size.is_best_spare], need), notes)


def _geometries(
    layers: int,
    experts: int,
    gpus: Sequence[int],
    spare: Sequence[int],
    gpus_per_node: int | None,
    groups: int,
) -> tuple[list[Geometry], list[str]]:
    """Those that are possible, and notes on the others and on those that are flat after all."""
    gpus = gpus or [count for count in USUAL_GPUS if count <= experts] or [1]
    spare = spare or [round(share * experts) for share in USUAL_SPARE]
    if len(gpus) * len(spare) > MAX_SIZES:
        raise UserError(
            f"{len(gpus) * len(spare)} sizes are too many for one sweep. The limit is {MAX_SIZES}."
        )
    if min(*gpus, 1 if gpus_per_node is None else gpus_per_node) < 1 or min(spare) < 0:
        raise UserError("Numbers of GPUs start at 1, and numbers of spare slots at 0.")
    possible, problems, notes = [], {}, []
    for count, slots in sorted({(each, slots_for(experts + more, each)) for each in gpus for more in spare}):
        geometry = Geometry(count, slots, -(-count // (gpus_per_node or count)), groups)
        try:
            possible.append(geometry.checked(layers, experts))
            notes += geometry.flat_notes()
        except UserError as error:
            problems[count] = f"Left out for {count} GPUs: {error}"
    if not possible:
        raise UserError(f"No size is possible. {next(iter(problems.values()))}")
    return possible, [*problems.values(), *dict.fromkeys(notes)]


def _size(traffic: Traffic, geometry: Geometry, costs: Costs, slot_gb: float | None, limit_gb: float) -> Size:
    plan, gpus = fresh_plan(traffic.planned, geometry), geometry.gpus
    scored = traffic.planned if traffic.later is None else traffic.later
    per_step = step_balance(scored, plan, gpus, costs.picks(gpus))
    moe_share = costs.moe_share or 1
    efficiency = 1 / (1 - moe_share + moe_share / per_step)
    weights_gb = slot_gb and slot_gb * geometry.per_gpu
    return Size(
        gpus=gpus,
        slots=geometry.slots,
        spare=geometry.slots - traffic.planned.shape[1],
        weights_gb=weights_gb,
        fits=(weights_gb or 0) <= limit_gb,
        planned=mean_balance(traffic.planned, plan, gpus),
        later=None if traffic.later is None else mean_balance(scored, plan, gpus),
        per_step=per_step,
        efficiency=efficiency,
        useful_gpus=gpus * efficiency,
        price_per_useful_hour=costs.gpu_price and costs.gpu_price / efficiency,
    )


def _best_spare(sizes: list[Size], gpus: int) -> Size:
    rivals = [size for size in sizes if size.gpus == gpus and size.fits]
    return next(size for size in rivals if size.efficiency >= max(each.efficiency for each in rivals) - NEAR)


def _choose(choices: list[Size], need: float | None) -> tuple[Size | None, int, str]:
    if not choices:
        return None, 0, "None of these sizes fits in memory. Try more GPUs."

    def replicas(size: Size) -> int:
        return ceil(need / size.useful_gpus) if need else 1

    best = min(choices, key=lambda size: (replicas(size) * size.gpus if need else 0, -size.efficiency))
    what = f"{best.gpus} GPUs with {best.slots} slots ({best.spare} spare)"
    if need:
        why = f"the fewest GPUs that do the work of {need:g} perfectly balanced ones"
        return best, replicas(best), f"Buy {replicas(best)} x {what}: {why}."
    return (
        best,
        1,
        f"Buy replicas of {what}: of the sizes that fit, it wastes least ({1 - best.efficiency:.0%}).",
    )
