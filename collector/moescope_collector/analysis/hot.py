"""The answer of `moescope hot`, from the store or a file. Unknown values are NaN here and null in JSON."""

from typing import Any

from pydantic import BaseModel, Field

from moescope_collector.analysis.history import History
from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.analysis.spans import earlier_and_later, total


class HotExpert(BaseModel):
    layer: int
    expert: int
    tokens: int | float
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


class LaterScore(BaseModel):
    """How a list made from the earlier half of the traffic did on the later half. Shares are of all picks."""

    listed: int
    still_listed: int = Field(description="Those that the later half's own list has too")
    earlier_share: float
    later_share: float
    even_share: float = Field(description="What so many experts would take if the load were even")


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
    later: LaterScore | None = Field(
        default=None, description="Null unless there are two spans to score with"
    )
    heatmap: Heatmap | None = None


def hot_report(load: ExpertLoad, limit: int, **fields: Any) -> RoutingReport:
    return RoutingReport(
        layers=len(load.layer_ids),
        experts=load.tokens.shape[1],
        picks=round(load.tokens.sum().item()),
        latency_is_measured=load.latency_is_measured,
        hot=[_hot_expert(load, cell) for cell in load.hottest(limit)],
        **fields,
    )


def score_on_later(history: History, limit: int) -> LaterScore | None:
    """Scored on its own traffic, even a list of the luckiest experts would look good."""
    if (halves := earlier_and_later(history)) is None:
        return None
    earlier, later = (ExpertLoad.of(total(half)) for half in halves)
    listed, listed_later = (
        {(int(load.layer_ids[row]), expert) for row, expert in load.hottest(limit)}
        for load in (earlier, later)
    )

    def share(load: ExpertLoad) -> float:
        rows = {layer: row for row, layer in enumerate(load.layer_ids.tolist())}
        picks = sum(load.tokens[rows[layer], expert].item() for layer, expert in listed if layer in rows)
        return float(picks / load.tokens.sum())

    return LaterScore(
        listed=len(listed),
        still_listed=len(listed & listed_later),
        earlier_share=share(earlier),
        later_share=share(later),
        even_share=len(listed) / earlier.tokens.size,
    )


def heatmap(load: ExpertLoad) -> Heatmap:
    return Heatmap(
        layers=load.layer_ids.tolist(),
        tokens=load.tokens.tolist(),
        ratio=load.ratio.round(5).tolist(),
        gate_score=load.gate_score.round(5).tolist(),
        latency_us=load.latency_us.round(3).tolist(),
    )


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
