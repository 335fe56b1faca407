from fastapi import APIRouter

from moescope_collector.api.access import Access


def cache_routes(redis_url: str | None, access: Access) -> APIRouter:
    return APIRouter()
