"""The routes for alerts: the list, a backtest of stored data, and the runbooks."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

from clickhouse_connect.driver.exceptions import ClickHouseError
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel, Field

from moescope_collector.alerts.alert import Alert, State
from moescope_collector.alerts.explaining.runbooks import CONTENT_SECURITY_POLICY, runbooks_page
from moescope_collector.alerts.explaining.wording import RUNBOOKS_PATH
from moescope_collector.alerts.settings import AlertSettings
from moescope_collector.alerts.stored.backtest import StoredBacktest, choose_model
from moescope_collector.alerts.stored.records import read_alerts
from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors
from moescope_collector.api.queries import MAX_SQL_REQUEST_BYTES
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain

NDJSON = "application/x-ndjson"
BACKTEST_RESPONSES = errors({400: "There is no such traffic"}) | {
    200: {"description": "Lines of `done`, and then one of `entries` or `error`", "content": {NDJSON: {}}}
}

Second = Annotated[int, Field(ge=0, le=2**32 - 2**20, description="Unix time")]


class Episode(BaseModel):
    fingerprint: str = Field(description="The same for all episodes with these labels")
    rule: str
    state: State
    is_muted: bool
    starts_s: int = Field(description="When it became pending, in Unix time")
    fired_s: int | None
    ends_s: int | None
    labels: dict[str, str]
    annotations: dict[str, str]
    details: dict[str, Any]

    @classmethod
    def of(cls, alert: Alert) -> "Episode":
        return cls(fingerprint=alert.fingerprint, rule=alert.labels["alertname"], **vars(alert))


class BacktestRequest(BaseModel):
    model: str | None = Field(default=None, description="By default, the one that was active last")
    since: Second
    until: Second
    settings: AlertSettings | None = Field(default=None, description="By default, the collector's own")


def alert_routes(store: Store, access: Access, settings: Settings) -> APIRouter:
    viewers, owner = APIRouter(**access.for_viewers()), APIRouter(**access.for_owner())

    @viewers.get("/api/alerts")
    def alerts(
        model: Annotated[str, Query(description="By default, all")] = "",
        last_s: Annotated[float, Query(ge=0, allow_inf_nan=False, description="For resolved ones")] = 86_400,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    ) -> list[Episode]:
        """The alerts that fire, then the pending ones, then the latest to be resolved."""
        return list(map(Episode.of, read_alerts(store.database, time.time() - last_s, model, limit)))

    @owner.post(
        "/api/backtest",
        response_class=StreamingResponse,
        responses=BACKTEST_RESPONSES,
        max_body_size=MAX_SQL_REQUEST_BYTES,
    )
    def backtest(request: BacktestRequest) -> StreamingResponse:
        """Runs the built-in rules over a stored range. Nothing is written or sent."""
        since, until = request.since, min(request.until, int(time.time()))
        model = choose_model(store, request.model, since, until)
        test = StoredBacktest(store, model, since, until, request.settings or settings.alerts)
        return StreamingResponse((json.dumps(line) + "\n" for line in _progress(test)), media_type=NDJSON)

    @viewers.get(RUNBOOKS_PATH, response_class=HTMLResponse)
    def runbooks() -> HTMLResponse:
        """What to do about each alert."""
        return HTMLResponse(runbooks_page(), headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    router = APIRouter(tags=["alerts"], responses=errors({503: "ClickHouse is away"}))
    router.include_router(viewers)
    router.include_router(owner)
    return router


def _progress(test: StoredBacktest) -> Iterator[dict[str, Any]]:
    """The status has been sent by the time that anything can go wrong."""
    try:
        for done in test.run():
            yield {"done": done}
    except (ClickHouseError, UserError) as error:
        yield {"error": explain(error)}
    else:
        yield {"model": test.monitor.model, "judged": test.judged, "entries": test.entries}
