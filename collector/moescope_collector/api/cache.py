"""The routing cache over HTTP. The client checks the values; the models here check only their types."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from moescope_cache import AsyncRoutingCache, BadInputError
from moescope_cache.client import DEFAULT_TTL_S
from moescope_cache.query import checked_query
from moescope_collector.api.access import Access
from moescope_collector.api.openapi import errors

MAX_BODY_BYTES = 4 * 2**20
NO_REDIS = (
    "The routing cache needs Redis, and the collector has none. "
    "Set MOESCOPE_REDIS_URL, or install redis-server 8 (`make setup` does), and start the collector again."
)
REFUSALS = errors({400: "Bad input, and the cause", 413: "The body is over 4 MiB"})
UNAVAILABLE = errors({503: "There is no Redis, or it is away, slow or full"})

Body = TypeVar("Body", bound=BaseModel)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")  # a misspelt scope must not become no scope


class _Query(_Strict):
    text: str | None = Field(default=None, description="Only its digest is stored")
    embedding: list[float] | None = Field(default=None, description="In place of text", fail_fast=True)
    scope: str | dict[str, Any] | None = Field(
        default=None, description="Such as the tenant and policy version. Nothing matches across scopes"
    )


class NewRoute(_Query):
    model: str
    confidence: float = Field(description="From 0 to 1")
    ttl_s: float | None = Field(default=None, description=f"By default, {DEFAULT_TTL_S}")
    compute_ms: float | None = Field(
        default=None, description="What the decision took; by default, the time since this query missed"
    )


class RouteQuery(_Query):
    min_similarity: float | None = Field(default=None, description="A cosine. Without it, the match is exact")


class StaleRoutes(_Strict):
    model: str | None = None
    scope: str | dict[str, Any] | None = None


class StoredRoute(BaseModel):
    stored: bool
    digest: str = Field(description="The keys are routing:<digest> and routing_meta:<digest>")


class FoundRoute(BaseModel):
    hit: bool
    model: str | None = None
    confidence: float | None = None
    similarity: float | None = Field(default=None, description="The cosine; 1 for an exact match")
    problem: str | None = Field(default=None, description="Why the cache could not look everywhere")


class RemovedRoutes(BaseModel):
    removed: int


def cache_routes(cache: AsyncRoutingCache | None, access: Access) -> APIRouter:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        if cache:
            await cache.close()  # on the loop that its connections belong to

    def required() -> AsyncRoutingCache:
        if cache is None:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, NO_REDIS)
        return cache

    router = APIRouter(
        prefix="/api/routes", tags=["routing cache"], lifespan=lifespan, **access.for_viewers()
    )

    @router.post("/lookup", response_model=FoundRoute, **_takes(RouteQuery, REFUSALS))
    async def look_up_route(request: Request) -> Response:
        """The decision for this query, or the nearest one. With Redis away it is a miss, with a `problem`."""
        body = await _read(request, RouteQuery)
        with _refusing():
            if cache is None:
                checked_query(body.text, body.embedding, body.scope or "")
                answer = FoundRoute(hit=False, problem=NO_REDIS)
            else:
                found = await cache.lookup(**_given(body))
                answer = FoundRoute.model_validate(found, from_attributes=True)
        return Response(answer.model_dump_json(exclude_none=True), media_type="application/json")

    @router.put("", **_takes(NewRoute, REFUSALS | UNAVAILABLE))
    async def put_route(request: Request) -> StoredRoute:
        """Stores a decision, in place of any other for this query."""
        body = await _read(request, NewRoute)
        with _refusing():
            written = await required().put(**_given(body))
        if written.problem:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"Storing failed. {written.problem}")
        return StoredRoute(stored=True, digest=written.digest)

    @router.post("/invalidate", **_takes(StaleRoutes, REFUSALS | UNAVAILABLE))
    async def invalidate_routes(request: Request) -> RemovedRoutes:
        """Removes the decisions for a model, those of a scope, or those for a model in a scope."""
        body = await _read(request, StaleRoutes)
        with _refusing():
            result = await required().invalidate(**_given(body))
        if result.problem:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"Some may remain. {result.problem}")
        return RemovedRoutes(removed=result.removed)

    return router


def _takes(body: type[BaseModel], responses: dict[int | str, Any]) -> dict[str, Any]:
    """The options of a route that reads its own body. FastAPI is slower, and its errors quote the prompt."""
    content = {"application/json": {"schema": body.model_json_schema()}}
    described = {"requestBody": {"required": True, "content": content}}
    return {"openapi_extra": described, "responses": responses, "max_body_size": MAX_BODY_BYTES}


async def _read(request: Request, body: type[Body]) -> Body:
    try:
        return body.model_validate_json(await request.body())
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The request did not arrive whole.") from None
    except ValidationError as invalid:
        error = invalid.errors(include_input=False, include_url=False)[0]
        field = str(error["loc"][0])[:40] if error["loc"] else "the body"
        known = f"; the fields are {', '.join(body.model_fields)}" * (error["type"] == "extra_forbidden")
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"{field}: {error['msg']}{known}") from None


def _given(body: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in vars(body).items() if value is not None}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
