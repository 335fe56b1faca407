"""What telemetry knows of a running replica, and how that fills in what the user did not say."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from moescope_collector.analysis.history import History
from moescope_collector.analysis.placement.advice import Advice, advise
from moescope_collector.analysis.placement.costs import Costs
from moescope_collector.analysis.placement.fresh import default_row
from moescope_collector.analysis.placement.geometry import Geometry, Ids, as_plan, slots_for
from moescope_collector.errors import UserError


@dataclass(frozen=True)
class Serving:
    """The default is what a file knows: nothing."""

    replica: str = ""
    replicas: int = 0  # that served in the range
    gpus: int | None = None  # of its placement
    layer_ids: list[int] = field(default_factory=list)
    physical_to_logical: list[list[int]] = field(default_factory=list)  # a row for each of `layer_ids`
    step_tokens: float | None = None
    top_k: int | None = None
    moe_share: float | None = None

    @property
    def costs(self) -> Costs:
        return Costs(self.step_tokens, self.top_k, self.moe_share)

    @property
    def gpu_tokens(self) -> float | None:
        return self.step_tokens / self.gpus if self.step_tokens and self.gpus else None


def advise_replica(
    history: History,
    serving: Serving,
    gpus: int | None,
    slots: int | None,
    *,
    current: Any,
    from_scratch: bool,
    layers: int | None,
    costs: Costs,
    **options: Any,
) -> Advice:
    """`advise`, with the size, the plan in force and the costs from `serving` where they are not given."""
    if from_scratch and current is not None:
        raise UserError("A plan cannot be both from scratch and from a current plan.")
    known = as_plan(serving.physical_to_logical) if serving.layer_ids else None
    current = None if current is None else as_plan(current)
    gpus = serving.gpus if gpus is None else gpus
    if slots is None:
        slots = next((plan.shape[1] for plan in (current, known) if plan is not None), None)
    if gpus is None or slots is None:
        raise UserError(_no_size(gpus, slots, history.counts.shape[2]))

    notes, measured = [], serving.costs
    name = f"replica {serving.replica!r}" if serving.replica else "the replica"
    if known is not None:
        layers = layers or int(max(*serving.layer_ids, history.layer_ids.max())) + 1
    if known is not None and (serving.gpus, known.shape[1]) != (gpus, slots):
        notes.append(
            f"This is another size than {name} has: {serving.gpus} GPUs with {known.shape[1]} slots."
        )
        measured = replace(measured, step_tokens=serving.gpu_tokens and serving.gpu_tokens * max(1, gpus))
    elif known is not None and current is None and not from_scratch:
        current = _every_layer(history, serving, known, layers or 0)
        others = f", one of {serving.replicas} that served in the range" if serving.replicas > 1 else ""
        notes.append(f"The plan in force is the one that {name} reported{others}.")
    advice = advise(
        history, gpus, slots, current=current, layers=layers, costs=costs.or_else(measured), **options
    )
    return replace(advice, report=replace(advice.report, notes=notes + advice.report.notes))


def _no_size(gpus: int | None, slots: int | None, experts: int) -> str:
    if slots is not None:
        return f"Give the number of GPUs that share the {slots} slots: no engine has reported it."
    missing, example = "the number of GPUs and the number of slots", ""
    if gpus is not None and gpus > 0:
        missing, example = (
            "the number of slots",
            f" On {gpus} GPUs, the fewest is {slots_for(experts, gpus)}.",
        )
    return (
        f"No placement is known, so give {missing}. The slots are those of one layer on all GPUs: "
        f"its {experts} experts, plus their redundant copies.{example}"
    )


def _every_layer(history: History, serving: Serving, known: Ids, layers: int) -> Ids:
    """Telemetry has no rows for dense layers, but SGLang wants them."""
    if unplaced := sorted(set(history.layer_ids.tolist()) - set(serving.layer_ids)):
        raise UserError(
            f"No placement was reported for layer {unplaced[0]}. Give a current plan, or plan from scratch."
        )
    if layers <= max(serving.layer_ids):
        raise UserError(f"The model cannot have {layers} layers: it has a layer {max(serving.layer_ids)}.")
    experts = history.counts.shape[2]
    geometry = Geometry(serving.gpus or 1, known.shape[1]).checked(layers, experts)
    plan = np.tile(default_row(experts, geometry), (layers, 1))
    plan[serving.layer_ids] = known
    return plan
