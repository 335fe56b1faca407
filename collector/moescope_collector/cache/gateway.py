"""A gateway as an MoE of one layer: each request is a token, and the model it went to is its expert.

Stored as ordinary windows, its routing reaches the rollups, the rules and `compare` with no special case.
"""

import hashlib
import logging
import math
import threading
from itertools import groupby
from typing import Any

import numpy as np

from moescope_cache.client import GATEWAY
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import Database, chunks
from moescope_schema.sql import ROLLUP_SPANS_S
from moescope_schema.window import Bucket, Source, Status, Window

logger = logging.getLogger("moescope")

SPAN_S = ROLLUP_SPANS_S[0]
SPANS_PER_QUERY = 360
EXPERTS_STEP = 64  # a new shape starts a new baseline, so there is room for models that have yet to appear
MAX_EXPERTS = 1024
OTHERS = "(other models)"  # the last expert, once the rest are taken

_numbering = threading.Lock()


def is_gateway(model: str) -> bool:
    return model.partition("/")[0] == GATEWAY


def expert_names(database: Database, model: str) -> list[str]:
    """The model or agent that each expert of a gateway stands for. Empty for any other model."""
    if not is_gateway(model):
        return []
    names = [row["model"] for row in database.rows("gateway/experts", gateway=model, limit=MAX_EXPERTS - 1)]
    return names if len(names) < MAX_EXPERTS - 1 else [*names, OTHERS]


def store_spans(store: Store, gateway: str, starts_s: list[int]) -> None:
    """Builds the rollups and windows of these spans again, from all their events."""
    for some in chunks(sorted(starts_s), SPANS_PER_QUERY):
        store.database.run("gateway/roll_up", gateway=gateway, starts=some)
        if not (rows := store.database.rows("gateway/spans", gateway=gateway, starts=some)):
            continue
        names = _numbered(store.database, gateway, {row["model"] for row in rows})
        spans = groupby(rows, lambda row: row["start_s"])
        windows = [_window(gateway, start_s, list(own), names) for start_s, own in spans]
        try:
            store.series.admit(windows[0].source, windows[0].experts, windows[0].buckets)
        except ValueError as error:
            logger.error("The rules will not see %s: %s.", gateway, error)
            return
        # Events only accumulate, so of two collectors' versions of a window, the one with more is the later.
        for stored in [store.writer.submit([each], int(each.counts.sum())) for each in windows]:
            stored.result()


def _numbered(database: Database, gateway: str, models: set[str]) -> list[str]:
    with _numbering:
        names = expert_names(database, gateway)
        if new := sorted(models.difference(names))[: MAX_EXPERTS - len(names)]:
            for some in chunks(new, 100):
                database.run("gateway/add_experts", gateway=gateway, models=some)
            names = expert_names(database, gateway)
    return names


def _window(gateway: str, start_s: int, rows: list[dict[str, Any]], names: list[str]) -> Window:
    expert_of = {name: expert for expert, name in enumerate(names)}
    experts = [expert_of.get(row["model"], len(names) - 1) for row in rows]
    width = math.ceil(len(names) / EXPERTS_STEP) * EXPERTS_STEP
    counts, confidences = (  # [1, 1, experts]: one bucket and one layer
        np.bincount(experts, [row[column] for row in rows], width).reshape(1, 1, width)
        for column in ("requests", "confidences")
    )
    stream = int.from_bytes(hashlib.sha256(gateway.encode()).digest()[:7])
    return Window(
        source=Source(gateway, gpu_id=0, stream=stream),
        sequence=start_s,
        start_ns=start_s * 10**9,
        end_ns=(start_s + SPAN_S) * 10**9 - 10**6,  # a window belongs to the span that it ends in
        top_k=1,
        buckets=(Bucket(),),
        layer_ids=np.zeros(1, np.uint16),
        counts=counts.astype(np.uint64),
        gate_sums=confidences.astype(np.float32),
        steps=np.ones(1, np.uint64),
        timed_steps=np.zeros(1, np.uint64),
        time_ns=np.zeros(1, np.uint64),
        status=Status("closed"),  # a gateway that goes quiet is not an engine that went silent
    )
