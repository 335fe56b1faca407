from fastapi import APIRouter

from moescope_collector.api.access import Access
from moescope_collector.store.clickhouse import Store


def plan_routes(store: Store, access: Access) -> APIRouter:
    return APIRouter()
