from collections.abc import Iterator
from contextlib import contextmanager

from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store


@contextmanager
def running_alerts(store: Store, settings: Settings, url: str) -> Iterator[None]:
    yield
