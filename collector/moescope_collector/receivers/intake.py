"""From an OTLP logs request to stored windows, whichever protocol brought it."""

import logging
import time

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector.receivers import otlp
from moescope_collector.store.clickhouse import Store, explain

logger = logging.getLogger("moescope")


class NotStoredError(Exception):
    """The request is good, and should be sent again."""


def take(store: Store, request: bytes) -> bytes:
    """Returns the OTLP reply, once the windows are on disk. Also raises what `otlp.receive` does."""
    received = otlp.receive(request, time.time_ns())
    try:
        store.write(received.windows)
    except (ClickHouseError, OSError) as error:
        logger.error("Cannot store windows; their senders will retry: %s", explain(error))
        raise NotStoredError("ClickHouse did not store the windows") from None
    return received.response().SerializeToString()
