"""The routes that begin, pace and end an import. Its windows go to /v1/logs."""

from typing import Annotated

from fastapi import APIRouter, Body

from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors
from moescope_collector.store import imports
from moescope_collector.store.clickhouse import Store
from moescope_schema.imports import MAX_MODELS, Claim, Offer

MAX_BODY_BYTES = 2**17  # FastAPI reads the body before it checks the token

Offers = Annotated[list[Offer], Body(min_length=1, max_length=MAX_MODELS)]


def import_routes(store: Store, access: Access) -> APIRouter:
    router = APIRouter(prefix="/imports", **access.for_viewers())
    away = errors({503: "ClickHouse is away"})
    refused = errors({400: "Outside the retention period, or at the same time as live traffic"})

    @router.post("", responses=away | refused, max_body_size=MAX_BODY_BYTES)
    def begin_import(offers: Offers) -> list[Claim]:
        """Says where each model of a file goes, and whether it is there already."""
        return imports.claim(store, offers)

    @router.post("/wait", responses=away)
    def wait_for_rollups() -> None:
        """Answers once the rollups hold what was sent. An import that ran ahead would hold up live alerts."""
        store.rollups.catch_up()

    @router.post("/end", responses=away, max_body_size=MAX_BODY_BYTES)
    def end_import(offers: Offers) -> None:
        """Notes that all their windows are stored."""
        imports.complete(store, offers)

    return router
