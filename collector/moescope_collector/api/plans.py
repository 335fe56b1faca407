"""The routes behind `moescope plan` and `moescope sweep`."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from moescope_collector.analysis.placement.advice import Report
from moescope_collector.analysis.placement.costs import Costs
from moescope_collector.analysis.placement.serving import Serving, advise_replica
from moescope_collector.analysis.placement.sizes import Sweep, sweep
from moescope_collector.analysis.placement.traffic import as_history
from moescope_collector.analysis.spans import Routing
from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors
from moescope_collector.api.queries import Until
from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import find_routing
from moescope_collector.store.serving import read_serving
from moescope_schema.imports import LAST_SECOND
from moescope_schema.limits import MAX_EXPERTS

MAX_PLAN_REQUEST_BYTES = 2**22  # FastAPI parses the body on the loop that also takes in windows
DEFAULT_RANGE_S = 3600
Second = Annotated[int | None, Field(ge=0, le=LAST_SECOND)]
Rows = Annotated[Any, Field(json_schema_extra={"type": "array"})]  # the planner's own checks name the cause


class Source(BaseModel):
    """The traffic is `counts`, or else what is stored."""

    model_config = ConfigDict(extra="forbid")

    counts: Rows = Field(default=None, description="[layers, experts], or [spans, layers, experts]")
    later: Rows = Field(default=None, description="Counts to score on. By default, the last quarter")
    model: str | None = Field(default=None, description="By default, the one that was active last")
    revision: str | None = Field(default=None, description="By default, the model's newest")
    phase: str | None = Field(default=None, description="prefill or decode. By default, all traffic")
    replica: str | None = Field(default=None, description="By default, the traffic of all")
    since: Second = Field(default=None, description="In Unix seconds. By default, an hour before the end")
    until: Second = Field(default=None, description="In Unix seconds. By default, now")
    groups: int = Field(default=1, description="The model's expert groups")
    top_k: int | None = Field(default=None, description="By default, as measured, or else 8")
    moe_share: float | None = Field(default=None, description="Of a step. By default, as measured")
    gpu_price: float | None = Field(default=None, description="Of one GPU for an hour")
    expert_mb: float | None = Field(default=None, description="The weights of one expert of one layer")

    def costs(self, step_tokens: float | None = None) -> Costs:
        return Costs(step_tokens, self.top_k, self.moe_share, self.gpu_price, self.expert_mb)


class PlanRequest(Source):
    gpus: int | None = Field(default=None, description="By default, those of the plan in force")
    slots: int | None = Field(default=None, description="Of one layer, on all GPUs together")
    nodes: int = Field(default=1, description="With more than one, each group stays within a node")
    current: Rows = Field(default=None, description="A physical_to_logical_map. By default, from telemetry")
    from_scratch: bool = Field(default=False, description="Whether to ignore the plan in force")
    max_moves: int | None = Field(default=None, le=2**32, description="The most slots to change")
    hold_out: bool = Field(default=True, description="If not, plan from all the traffic, and score on it too")
    layers: int | None = Field(default=None, description="If the model ends in dense layers, all its layers")
    step_tokens: float | None = Field(default=None, description="On all GPUs. By default, as measured")


class SweepRequest(Source):
    gpus: list[int] = []
    spare: list[int] = Field(default=[], description="Slots beyond one for each expert")
    gpus_per_node: int | None = Field(default=None, description="To keep each group within a node")
    gpu_tokens: float | None = Field(default=None, description="In a step, for each GPU")
    need: float | None = Field(default=None, description="The work to do, in perfectly balanced GPUs")
    weights_gb: float | None = Field(default=None, description="What a GPU can give to expert weights")


class PlanResponse(BaseModel):
    physical_to_logical_map: list[list[int]] = Field(description="A row for each layer, slots grouped by GPU")
    report: Report


def plan_routes(store: Store, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api/plans", tags=["plans"], **access.for_viewers())
    failures = errors({400: "Bad input, or no such traffic", 503: "ClickHouse is away"})
    planning: dict[str, Any] = {
        "responses": failures | errors({429: "Another plan is being made"}),
        "max_body_size": MAX_PLAN_REQUEST_BYTES,
    }
    turn = Turn()

    @router.post("", **planning)
    def make_plan(request: PlanRequest) -> PlanResponse:
        """A placement, and whether it is worth applying. Nothing is stored or changed."""
        with turn.taken():
            routing, serving = _traffic(store, request)
            names = {"gpus", "slots", "nodes", "groups", "from_scratch", "max_moves", "hold_out", "layers"}
            advice = advise_replica(
                routing.history,
                serving,
                current=request.current,
                later=request.later,
                costs=request.costs(request.step_tokens),
                **request.model_dump(include=names),
            )
        advice.report.notes.extend(routing.notes)
        return PlanResponse(physical_to_logical_map=advice.plan.tolist(), report=advice.report)

    @router.post("/sweep", **planning)
    def sweep_sizes(request: SweepRequest) -> Sweep:
        """The balance at each number of GPUs and spare slots, and which to buy."""
        with turn.taken():
            routing, serving = _traffic(store, request)
            result = sweep(
                routing.history,
                gpu_tokens=serving.gpu_tokens if request.gpu_tokens is None else request.gpu_tokens,
                later=request.later,
                costs=request.costs().or_else(serving.costs),
                **request.model_dump(
                    include={"gpus", "spare", "gpus_per_node", "groups", "need", "weights_gb"}
                ),
            )
        result.notes.extend(routing.notes)
        return result

    @router.get("/serving", responses=failures)
    def serving(
        model: str,
        experts: Annotated[int, Query(ge=1, le=MAX_EXPERTS)],
        since: Annotated[int, Query(ge=0, le=LAST_SECOND, description="In Unix seconds")],
        until: Until = None,
        revision: str = "",
        replica: Annotated[str | None, Query(description="By default, one that still runs")] = None,
    ) -> Serving:
        """A replica's plan in force, its tokens in a step, and the share of its time in MoE layers."""
        return read_serving(store, model, revision, experts, replica, since, until)

    return router


class Turn:
    """One plan at a time, so that planning takes at most one core from ingest. A few may wait."""

    def __init__(self, waiting: int = 3, patience_s: float = 10) -> None:
        self._places, self._lock = threading.Semaphore(1 + waiting), threading.Lock()
        self._patience_s = patience_s

    @contextmanager
    def taken(self) -> Iterator[None]:
        with ExitStack() as held:
            for lock, patience_s in ((self._places, 0), (self._lock, self._patience_s)):
                if not lock.acquire(timeout=patience_s):
                    busy = "Another plan is being made. Try again shortly."
                    raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, busy, {"Retry-After": "1"})
                held.callback(lock.release)
            yield


def _traffic(store: Store, source: Source) -> tuple[Routing, Serving]:
    if source.counts is not None:
        if stored := sorted(
            source.model_fields_set & {"model", "revision", "phase", "replica", "since", "until"}
        ):
            raise UserError(f"Give either counts or {stored[0]}, which chooses among the stored traffic.")
        return Routing(as_history(source.counts), ""), Serving()
    since, until, replica = source.since, source.until, source.replica
    if since is None:
        since = max(0, (int(time.time()) if until is None else until) - DEFAULT_RANGE_S)
    routing = find_routing(store, source.model, source.revision, source.phase, since, until, replica=replica)
    experts = routing.history.counts.shape[2]
    return routing, read_serving(store, routing.model, routing.revision, experts, replica, since, until)
