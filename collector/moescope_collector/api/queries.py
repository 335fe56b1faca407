"""The routes that read: reports and raw SQL."""

from http import HTTPStatus
from typing import Annotated

from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, Field

from moescope_collector.api.access import Access
from moescope_collector.api.reports import RoutingReport, routing_report
from moescope_collector.store.clickhouse import Store, explain


class SqlRequest(BaseModel):
    sql: str = Field(description="One statement")
    format: str = Field(default="JSONEachRow", pattern=r"^[A-Za-z0-9_]+$")


def query_routes(store: Store, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.get("/routing", dependencies=[Depends(access.may_view)])
    def routing(
        model: str | None = None,
        last_s: Annotated[float, Query(gt=0, allow_inf_nan=False)] = 3600,
        limit: Annotated[int, Query(ge=1)] = 20,
        heatmap: bool = False,
    ) -> RoutingReport:
        """The hottest (layer, expert) pairs of a model, and on request every cell."""
        try:
            return routing_report(store, model, last_s, limit, with_heatmap=heatmap)
        except ClickHouseError as error:
            raise _unavailable(error) from None

    @router.post("/sql", dependencies=[Depends(access.may_run_sql)])
    def run_sql(request: SqlRequest) -> Response:
        """Runs read-only SQL, and answers in the ClickHouse output format asked for."""
        if not (statement := request.sql.rstrip("; \t\r\n")):
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The statement is empty.")
        try:
            return Response(store.run_sql(statement, request.format), media_type="application/octet-stream")
        except OperationalError as error:
            raise _unavailable(error) from None
        except ClickHouseError as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, explain(error)) from None

    return router


def _unavailable(error: ClickHouseError) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"ClickHouse failed: {explain(error)}")
