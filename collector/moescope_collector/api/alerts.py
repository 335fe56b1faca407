from fastapi import APIRouter

from moescope_collector.api.access import Access
from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store


def alert_routes(store: Store, access: Access, settings: Settings) -> APIRouter:
    return APIRouter()
