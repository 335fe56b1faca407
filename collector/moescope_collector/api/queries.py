"""The routes that read: reports and raw SQL."""

from http import HTTPStatus
from typing import Annotated

from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field

from moescope_collector.analysis.hot import RoutingReport
from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors
from moescope_collector.api.reports import routing_report
from moescope_collector.errors import BusyError, SqlRefusedError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain
from moescope_schema.imports import LAST_SECOND

MAX_SQL_REQUEST_BYTES = 2**20  # FastAPI reads the body before it checks the token
SQL_RESPONSES = errors({400: "Refused, wrong or past a limit", 429: "Too many queries are running"}) | {
    200: {"description": "The result", "content": {"application/octet-stream": {}}}
}

Model = Annotated[str | None, Query(description="By default, the one that was active last")]
Revision = Annotated[str | None, Query(description="By default, the model's newest")]
Phase = Annotated[str | None, Query(description="prefill or decode. By default, all traffic")]
Until = Annotated[int | None, Query(ge=0, le=LAST_SECOND, description="In Unix seconds. By default, now")]


class SqlRequest(BaseModel):
    sql: str = Field(description="One statement", examples=["SELECT count() FROM moe_expert_trace"])
    format: str = Field(default="JSONEachRow", description="A FORMAT clause in the statement wins")


def query_routes(store: Store, access: Access) -> APIRouter:
    reports, raw = APIRouter(**access.for_viewers()), APIRouter(**access.for_owner())

    @reports.get("/routing")
    def routing(
        model: Model = None,
        revision: Revision = None,
        last_s: Annotated[float, Query(gt=0, allow_inf_nan=False, description="How far to look back")] = 3600,
        until: Until = None,
        phase: Phase = None,
        limit: Annotated[int, Query(ge=1, description="How many to list")] = 20,
        heatmap: Annotated[bool, Query(description="Whether to add every cell")] = False,
        later: Annotated[bool, Query(description="Whether to score a hot list on later traffic")] = False,
    ) -> RoutingReport:
        """The hottest (layer, expert) pairs of a model, and on request every cell."""
        return routing_report(
            store,
            model,
            last_s,
            limit,
            with_heatmap=heatmap,
            with_later=later,
            revision=revision,
            phase=phase,
            until=until,
        )

    @raw.post("/sql", response_class=Response, responses=SQL_RESPONSES, max_body_size=MAX_SQL_REQUEST_BYTES)
    def run_sql(request: SqlRequest) -> Response:
        """Runs read-only SQL, and answers in the ClickHouse output format asked for."""
        if not (statement := request.sql.rstrip("; \t\r\n")):
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The statement is empty.")
        try:
            return Response(store.run_sql(statement, request.format), media_type="application/octet-stream")
        except BusyError as error:
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, str(error), {"Retry-After": "1"}) from None
        except OperationalError:  # ClickHouse is away, which is not the statement's fault
            raise
        except (ClickHouseError, SqlRefusedError) as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, explain(error)) from None

    router = APIRouter(prefix="/api", tags=["queries"], responses=errors({503: "ClickHouse is away"}))
    router.include_router(reports)
    router.include_router(raw)
    return router


def unavailable(error: ClickHouseError) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"ClickHouse failed: {explain(error)}")
