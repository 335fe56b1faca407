"""Stores gateways' lookups and decisions, so that each counts once however often its batch arrives."""

import json
import logging
import time
import zlib

import pyarrow as pa
from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_cache.commands import UnavailableError
from moescope_cache.journal import EVENT_FIELDS, EVENTS_KEY, add_to_stream
from moescope_cache.link import BlockingLink, finish
from moescope_collector.cache.gateway import SPAN_S, is_gateway, store_spans
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain
from moescope_collector.store.writer import NotStoredError
from moescope_schema.limits import check_label

logger = logging.getLogger("moescope")

EVENTS_TABLE = "gateway_events"
TEXT_FIELDS = ("outcome", "scope", "model")
MAX_BATCH_BYTES = 2**22
BATCHES_PER_INSERT = 400
INSERT_EVERY_S = 5
REPORTED_AFTER_S = 1  # gateways report each second
CLOCKS_AHEAD_S = 86_400


def report(redis: BlockingLink, store: Store, batches: list[bytes]) -> None:
    """The collector's own events join the gateways' in Redis. They count even while that is down."""
    try:
        finish(redis.run(add_to_stream, batches))
    except UnavailableError:
        store_batches(store, batches)


class Drain:
    """Moves batches from Redis to ClickHouse. Two collectors may do so at once.

    Each insert has the gateway's rollups built again while lookups wait for the CPU, so they are few. In
    between, batches are held both here and in Redis, and outlive the loss of either.
    """

    def __init__(self, redis: BlockingLink, store: Store) -> None:
        self._redis, self._store = redis, store
        self._held: dict[bytes, bytes] = {}  # by their ids in the stream
        self._turn = 0.0

    def step(self, *, is_last: bool = False) -> bool:
        """Says whether more may wait."""
        try:
            entries = self._redis.call("XRANGE", EVENTS_KEY, "-", "+", "COUNT", BATCHES_PER_INSERT)
            self._held |= {entry_id: fields[-1] for entry_id, fields in entries}
        finally:
            turn = (time.time() - REPORTED_AFTER_S) // INSERT_EVERY_S
            if self._held and (is_last or turn != self._turn or len(self._held) >= BATCHES_PER_INSERT):
                store_batches(self._store, list(self._held.values()))
                stored, self._held, self._turn = self._held, {}, turn
                self._redis.call("XDEL", EVENTS_KEY, *stored)
        return len(entries) == BATCHES_PER_INSERT


def store_batches(store: Store, batches: list[bytes]) -> None:
    """Raises UnavailableError if they should be given again."""
    tables = []
    for batch in batches:
        try:
            tables.append(_rows(batch, store.retention.oldest_s()))
        except (zlib.error, ValueError, TypeError, KeyError, OverflowError, pa.ArrowException):
            logger.error("Skipping an entry of %s that no client of this release wrote.", EVENTS_KEY)
    if not any(tables):
        return
    rows = pa.concat_tables(tables)
    starts_s = rows["timestamp"].cast("int64").to_numpy() // (SPAN_S * 1000) * SPAN_S
    spans = pa.table({"gateway": rows["gateway"], "start": starts_s}).group_by("gateway")
    try:
        store.database.insert(EVENTS_TABLE, rows)
        for touched in spans.aggregate([("start", "distinct")]).to_pylist():
            store_spans(store, touched["gateway"], touched["start_distinct"])
    except (ClickHouseError, NotStoredError, OSError) as error:
        raise UnavailableError(f"ClickHouse did not store the gateway's events: {explain(error)}") from None


def _rows(encoded: bytes, oldest_s: int) -> pa.Table:
    batch = json.loads(zlib.decompressobj().decompress(encoded, MAX_BATCH_BYTES))
    check_label("gateway", batch["gateway"])
    if not is_gateway(batch["gateway"]):
        raise ValueError("not a gateway's name")
    columns = {
        name: pa.array(values, pa.string()).fill_null("")
        if name in TEXT_FIELDS
        else pa.array(values, "float64")
        for name, values in zip(EVENT_FIELDS, zip(*batch["events"], strict=True), strict=True)
    }
    confidences = columns["confidence"].drop_null().to_numpy()
    if not ((confidences >= 0) & (confidences <= 1)).all():
        raise ValueError("not a confidence")
    times_s = columns.pop("time_s").to_numpy()
    columns |= {
        "timestamp": pa.array((times_s * 1000).astype("int64"), pa.timestamp("ms", "UTC")),
        "gateway": pa.repeat(batch["gateway"], len(times_s)),
        "batch": pa.repeat(pa.scalar(batch["id"], "uint64"), len(times_s)),
        "position": pa.array(range(len(times_s)), "uint16"),
    }
    return pa.table(columns).filter((times_s >= oldest_s) & (times_s < time.time() + CLOCKS_AHEAD_S))
