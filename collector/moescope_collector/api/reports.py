"""The answers behind `moescope hot` and the page. Unknown values are NaN here and null in JSON."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel, Field

from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.store.clickhouse import Store

MAX_NOTES = 5
CLOCKS_AHEAD_S = 2 * 86_400  # more than any window that is accepted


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
    revision: str = ""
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
    store: Store,
    model: str | None,
    last_s: float,
    limit: int,
    *,
    with_heatmap: bool,
    revision: str | None = None,
) -> RoutingReport:
    """For the named model, or else the one that was active last."""
    store.rollups.catch_up()
    now_s = time.time()
    period = {"since": int(max(0, now_s - last_s)), "until": int(now_s) + CLOCKS_AHEAD_S}
    active = store.database.rows("models", since=period["since"])
    models = list(dict.fromkeys(row["name"] for row in active))
    name = model or next(iter(models), "")
    variants = [row for row in active if row["name"] == name]
    shown = _newest([row for row in variants if revision in (None, row["revision"])])
    with ThreadPoolExecutor(1) as beside:  # the two queries take about as long
        health = beside.submit(store.database.rows, "replica_health", model=name, **period)
        load = shown and store.expert_load(name, shown["revision"], shown["experts"], **period)
    notes = [note for replica in health.result() for note in _doubts(replica)]
    if others := [_describe(row) for row in variants if row is not shown]:
        notes.insert(0, f"Traffic under this name with {' or '.join(others[:MAX_NOTES])} is left out.")
    if not (shown and load and len(load.layer_ids)):
        return RoutingReport(models=models, note=_joined(notes))
    return RoutingReport(
        models=models,
        model=name,
        revision=shown["revision"],
        layers=len(load.layer_ids),
        experts=shown["experts"],
        picks=int(load.tokens.sum()),
        age_s=max(0, round(now_s - shown["last_seen_ms"] / 1000, 3)),
        note=_joined(notes),
        latency_is_measured=load.latency_is_measured,
        hot=[_hot_expert(load, cell) for cell in load.hottest(limit)],
        heatmap=_heatmap(load) if with_heatmap else None,
    )


def _newest(variants: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Of those still running, the one that started last. So during a rollout, the choice does not flicker."""
    running = [row for row in variants if row["last_seen_ms"] > variants[0]["last_seen_ms"] - 60_000]
    return max(running, key=lambda row: int(row["first_seen_ms"]), default=None)


def _describe(variant: dict[str, Any]) -> str:
    revision = f"revision {variant['revision']}" if variant["revision"] else "no revision"
    return f"{revision} and {variant['experts']} experts per layer"


def _doubts(replica: dict[str, Any]) -> Iterator[str]:
    who = replica["model"] + (f" on {replica['replica']}" if replica["replica"] else "")
    if layers := replica["broken_layers"]:
        yield f"Capture broken in {layers} layers of {who}: tokens repeat one id. Those windows are left out."
    elif replica["has_repeats"]:
        yield f"Some tokens of {who} picked one expert twice. Unless its router can, the capture is broken."
    if (reporting := replica["ranks_reporting"]) < (expected := replica["ranks_expected"]):
        yield f"Incomplete: only {reporting} of {expected} ranks of {who} reported to the end."
    if problem := replica["problem"]:
        yield f"The hooks in {who} report: {problem}."
    if lost := replica["lost_picks"]:
        yield f"At least {lost:,} picks of {who} were lost on the way here."


def _joined(notes: list[str]) -> str | None:
    more = [f"And {len(notes) - MAX_NOTES} more; see moe_windows."] if len(notes) > MAX_NOTES else []
    return " ".join(notes[:MAX_NOTES] + more) or None


def _hot_expert(load: ExpertLoad, cell: tuple[int, int]) -> HotExpert:
    return HotExpert(
        layer=load.layer_ids[cell[0]],
        expert=cell[1],
        tokens=load.tokens[cell].item(),
        share=load.share[cell],
        ratio=load.ratio[cell],
        gate_score=load.gate_score[cell],
        latency_us=load.latency_us[cell],
    )


def _heatmap(load: ExpertLoad) -> Heatmap:
    return Heatmap(
        layers=load.layer_ids.tolist(),
        tokens=load.tokens.tolist(),
        ratio=load.ratio.round(5).tolist(),
        gate_score=load.gate_score.round(5).tolist(),
        latency_us=load.latency_us.round(3).tolist(),
    )
