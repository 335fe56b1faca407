from collections.abc import Iterator
from contextlib import contextmanager

from moescope_collector.settings import Settings
from moescope_collector.store.clickhouse import Store


@contextmanager
def running_cache(store: Store, settings: Settings) -> Iterator[str | None]:
    """Yields the URL of the Redis in use, if there is one."""
    yield None
