"""The routes behind the page and `moescope top`: the catalogue, and the rows of its queries."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import fastapi
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from moescope_collector.api.access import Access
from moescope_collector.api.gzipped import gzipped, gzipped_response
from moescope_collector.api.openapi import errors
from moescope_collector.api.scope import Scope, find_scope, refresh_s
from moescope_collector.api.turns import Turns
from moescope_collector.errors import BusyError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.panels import PanelReader
from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.filters import ANNOTATIONS, FILTERS, filters_of, ignored_filters
from moescope_dashboards.catalogue.types import Dashboard, Query

if TYPE_CHECKING:  # the fields that Selection adds come from the catalogue
    from moescope_collector.api.scope import Range as Selection
else:
    from moescope_collector.api.scope import Selection

Chosen = Annotated[Selection, fastapi.Query()]
Entry = TypeVar("Entry")
SCOPE_FRESH_S = 1  # it tells the time, and finds a first recording
FAILURES = errors({400: "Past a limit", 429: "Too many queries are waiting", 503: "ClickHouse is away"})
UNKNOWN = errors({404: "Not in the catalogue"})


class Rows(BaseModel):
    rows: list[dict[str, Any]] = Field(description="Times are Unix seconds, and unknown values are null")
    x: list[int] | None = Field(default=None, description="Of a heatmap: what each row's values stand for")


def panel_routes(store: Store, access: Access) -> APIRouter:
    reader, turns = PanelReader(store.database), Turns()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(reader):
            yield

    router = APIRouter(prefix="/api", tags=["dashboards"], lifespan=lifespan, **access.for_viewers())
    rows_route: dict[str, Any] = {"response_model": Rows, "responses": FAILURES | UNKNOWN}

    async def answer(
        request: Request, question: object, work: Callable[[], object], fresh_s: int
    ) -> Response:
        def encoded() -> bytes:
            return gzipped(to_json(work(), inf_nan_mode="null"))

        try:
            body = await turns.answer(repr(question), encoded, fresh_s, request.is_disconnected)
        except BusyError as error:
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, str(error), {"Retry-After": "1"}) from None
        return gzipped_response(request, body, "application/json", {"Cache-Control": "no-store"})

    async def rows(request: Request, query: Query, chosen: Selection) -> Response:
        given = chosen.parameters()
        question = query.query, [given[name] for name in sorted(query.parameters)]
        fresh_s = refresh_s(given["until"] - given["since"])
        return await answer(request, question, partial(reader.read, query, given), fresh_s)

    @router.get("/catalogue")
    def catalogue() -> dict[str, Any]:
        """The dashboards with their panels, the filters and the annotations."""
        return {
            "dashboards": [_described(dashboard) for dashboard in dashboards().values()],
            "filters": [asdict(each) for each in FILTERS],
            "annotations": [asdict(each) for each in ANNOTATIONS],
        }

    @router.get("/scope", response_model=Scope, responses=FAILURES)
    async def scope(request: Request, chosen: Chosen) -> Response:
        """The range and the model that a selection comes to, and where else there is data."""
        given = chosen.parameters()
        return await answer(request, given, partial(find_scope, store.database, reader, given), SCOPE_FRESH_S)

    @router.get("/panels/{dashboard}/{panel}", **rows_route)
    async def panel_rows(request: Request, dashboard: str, panel: str, chosen: Chosen) -> Response:
        """What a panel shows. Its kind decides the columns."""
        panels = _find("dashboard", dashboard, dashboards().items()).panels
        return await rows(request, _find("panel", panel, ((each.id, each) for each in panels)), chosen)

    @router.get("/filters/{name}", **rows_route)
    async def filter_rows(request: Request, name: str, chosen: Chosen) -> Response:
        """The `value` and `label` of each choice that a filter offers."""
        return await rows(request, _find("filter", name, ((each.name, each) for each in FILTERS)), chosen)

    @router.get("/annotations/{name}", **rows_route)
    async def annotation_rows(request: Request, name: str, chosen: Chosen) -> Response:
        """The `time`, `timeEnd` and `text` of each event of one kind."""
        found = _find("annotation", name, ((each.id, each) for each in ANNOTATIONS))
        return await rows(request, found, chosen)

    return router


def _find(kind: str, name: str, entries: Iterable[tuple[str, Entry]]) -> Entry:
    known = dict(entries)
    if name not in known:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"No such {kind}. There are: {', '.join(known)}.")
    return known[name]


def _described(dashboard: Dashboard) -> dict[str, Any]:
    panels = [
        asdict(panel)
        | {
            "id": panel.id,
            "parameters": sorted(panel.parameters),
            "ignores": [each.name for each in ignored_filters(dashboard, panel)],
        }
        for panel in dashboard.panels
    ]
    return asdict(dashboard) | {"panels": panels, "filters": [each.name for each in filters_of(dashboard)]}
