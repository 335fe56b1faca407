"""The answers behind `moescope hot` and the page. Unknown values are NaN here and null in JSON."""

import time
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.store.clickhouse import Store

MAX_NOTES = 5


class HotExpert(BaseModel):
    layer: int
    expert: int
    tokens: int
    share: float = Field(description="Of the layer's picks")
    ratio: float = Field(description="Tokens over the layer's mean")
    gate_score: float | None = Field(description="Mean gate weight")
    latency_us: float | None = Field(description="Per step; see latency_is_measured")


class Heatmap(BaseModel):
    """Each grid is `[layers, experts]`."""

    layers: list[int]
    tokens: list[list[int]]
    ratio: list[list[float]]
    gate_score: list[list[float | None]]
    latency_us: list[list[float | None]]


class RoutingReport(BaseModel):
    models: list[str] = Field(description="All models with traffic in the range, the latest first")
    model: str | None = Field(default=None, description="The one reported on; null if it had no traffic")
    layers: int = 0
    experts: int = 0
    picks: int = 0
    age_s: float | None = Field(default=None, description="Since its last window ended")
    note: str | None = Field(default=None, description="Why these figures may not be the whole truth")
    latency_is_measured: bool = Field(
        default=False, description="If not, latency is the layer's time, shared out by tokens"
    )
    hot: list[HotExpert] = []
    heatmap: Heatmap | None = None


def routing_report(
    store: Store, model: str | None, last_s: float, limit: int, *, with_heatmap: bool
) -> RoutingReport:
    """For the named model, or else the one that was active last."""
    now_ms = time.time_ns() // 10**6
    since_ms = round(max(0, now_ms - last_s * 1000))
    models = {row["name"]: row for row in store.models(since_ms)}
    name = model or next(iter(models), None)
    health = [row for row in store.replica_health(since_ms) if name in (None, row["name"])]
    notes = [note for replica in health for note in _doubts(replica)]
    if name is None or name not in models:
        return RoutingReport(models=list(models), note=_joined(notes))

    experts = models[name]["newest_experts"]
    load = store.expert_load(name, experts, since_ms)
    if models[name]["has_other_shapes"]:
        notes.insert(0, f"Traffic under this name with other than {experts} experts per layer is left out.")
    if not len(load.layer_ids):
        return RoutingReport(models=list(models), note=_joined(notes))
    return RoutingReport(
        models=list(models),
        model=name,
        layers=len(load.layer_ids),
        experts=experts,
        picks=int(load.picks.sum()),
        age_s=max(0, now_ms - models[name]["last_seen_ms"]) / 1000,
        note=_joined(notes),
        latency_is_measured=load.latency_is_measured,
        hot=[_hot_expert(load, cell) for cell in load.hottest(limit)],
        heatmap=_heatmap(load) if with_heatmap else None,
    )


def _doubts(replica: dict[str, Any]) -> Iterator[str]:
    who = replica["name"] + (f" on {replica['replica']}" if replica["replica"] else "")
    if layers := replica["broken_layers"]:
        yield f"Capture broken in {layers} layers of {who}: tokens repeat one id. Those windows are left out."
    if (reporting := replica["ranks_reporting"]) < (expected := replica["ranks_expected"]):
        yield f"Incomplete: only {reporting} of {expected} ranks of {who} reported."
    if problem := replica["last_problem"]:
        yield f"The hooks in {who} report: {problem}."
    if lost := replica["most_lost_picks"]:
        yield f"At least {lost:,} picks of {who} were lost on the way here."


def _joined(notes: list[str]) -> str | None:
    more = [f"And {len(notes) - MAX_NOTES} more; see moe_windows."] if len(notes) > MAX_NOTES else []
    return " ".join(notes[:MAX_NOTES] + more) or None


def _hot_expert(load: ExpertLoad, cell: tuple[int, int]) -> HotExpert:
    return HotExpert(
        layer=load.layer_ids[cell[0]],
        expert=cell[1],
        tokens=load.picks[cell].item(),
        share=load.share[cell],
        ratio=load.ratio[cell],
        gate_score=load.gate_score[cell],
        latency_us=load.latency_us[cell],
    )


def _heatmap(load: ExpertLoad) -> Heatmap:
    return Heatmap(
        layers=load.layer_ids.tolist(),
        tokens=load.picks.tolist(),
        ratio=load.ratio.round(5).tolist(),
        gate_score=load.gate_score.round(5).tolist(),
        latency_us=load.latency_us.round(3).tolist(),
    )
