"""The route that gives a model's routing over time, as arrays."""

import io
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Response

from moescope_collector.analysis.spans import DEFAULT_SPANS, Routing
from moescope_collector.api.access import Access
from moescope_collector.api.imports import import_routes
from moescope_collector.api.openapi import errors
from moescope_collector.api.queries import Model, Phase, Revision, Until
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import find_routing
from moescope_schema.imports import LAST_SECOND

NPZ = "application/octet-stream"
RESPONSES = errors({400: "No such traffic, or too much", 503: "ClickHouse is away"}) | {
    200: {"description": "A NumPy .npz file", "content": {NPZ: {}}}
}


def history_routes(store: Store, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["queries"], **access.for_viewers())

    @router.get("/history", response_class=Response, responses=RESPONSES)
    def history(
        since: Annotated[int, Query(ge=0, le=LAST_SECOND, description="In Unix seconds")],
        until: Until = None,
        model: Model = None,
        revision: Revision = None,
        phase: Phase = None,
        replica: Annotated[str | None, Query(description="By default, all")] = None,
        max_spans: Annotated[
            int, Query(ge=0, description="Spans are made longer to fit. 0 keeps the shortest that are stored")
        ] = DEFAULT_SPANS,
    ) -> Response:
        """A model's routing over time, as a file that the commands read.

        It holds `counts [spans, layers, experts]`, `timestamps [spans]`, `layer_ids [layers]`, `model`,
        `revision` and `notes`; and where there are any, `gate_sums` and `drops`.
        """
        routing = find_routing(
            store, model, revision, phase, since, until, replica=replica, max_spans=max_spans or None
        )
        return Response(_as_npz(routing), media_type=NPZ)

    router.include_router(import_routes(store, access))
    return router


def _as_npz(routing: Routing) -> bytes:
    history = routing.history
    arrays: dict[str, Any] = {"timestamps": history.starts_s, "layer_ids": history.layer_ids}
    for name, counts in (("counts", history.counts), ("drops", history.drops)):
        if counts is not None:
            arrays[name] = counts.astype(np.min_scalar_type(int(counts.max())))
    if history.gate_sums is not None:
        arrays["gate_sums"] = history.gate_sums.astype(np.float32)
    file = io.BytesIO()
    np.savez(
        file, **arrays, model=routing.model, revision=routing.revision, notes=np.array(routing.notes, str)
    )
    return file.getvalue()
