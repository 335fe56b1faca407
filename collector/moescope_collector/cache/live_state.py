"""Each model's routing of the last minute, as one JSON document that a scheduler reads with one GET."""

import json
import time
from collections import defaultdict
from typing import Any

from moescope_cache.keys import STATE
from moescope_cache.link import BlockingLink
from moescope_collector.analysis.variants import Variant, choose_variant
from moescope_collector.cache.gateway import expert_names
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import variants
from moescope_schema.balance import balance

MODELS_KEY = "routing_states"
WINDOW_S = 60
TTL_S = 30  # so that nobody schedules by the figures of a collector that has gone
HOT_EXPERTS = 20
NO_TRAFFIC: dict[str, Any] = {
    "revision": None,
    "last_seen": None,
    "layers": [],
    "load": [],
    "hot": [],
    "expert_balance": None,
    "balance": None,
    "replica_balance": {},
}


def publish(redis: BlockingLink, store: Store) -> None:
    """For each model that has traffic, or an alert: one whose engine fell silent matters most."""
    store.rollups.catch_up()
    now_s = time.time()
    since, until = int(now_s) - WINDOW_S, int(now_s) + WINDOW_S  # for senders whose clocks are ahead
    active = variants(store, since, until)
    alerts = defaultdict(list)
    for alert in store.database.rows("gateway/firing_alerts"):
        alerts[alert.pop("model")].append(alert | {"labels": dict(alert["labels"])})
    models = sorted({each.name for each in active} | set(alerts))
    for model in models:
        variant = choose_variant(active, model, None)
        state = {"model": model, "updated_at": round(now_s, 3), "window_s": WINDOW_S, "alerts": alerts[model]}
        state |= NO_TRAFFIC | (_routing(store, variant, since, until) if variant else {})
        redis.call("SET", STATE + model, json.dumps(state, separators=(",", ":")), "EX", TTL_S)
    if models:
        redis.call("SET", MODELS_KEY, json.dumps(models), "EX", TTL_S)


def _routing(store: Store, variant: Variant, since: int, until: int) -> dict[str, Any]:
    key = {"model": variant.name, "revision": variant.revision, "experts": variant.experts}
    load = store.expert_load(variant.name, variant.revision, variant.experts, since, until)
    names = expert_names(store.database, variant.name)
    tokens = load.tokens[:, : len(names) or None]  # a gateway's other experts stand for nothing yet
    rows = store.database.rows("gateway/replica_balance", **key, since=since, until=until)
    replicas = {row["replica"]: round(row["mean_balance"], 4) for row in rows}
    return {
        "revision": variant.revision,
        "last_seen": variant.last_seen_ms / 1000,
        "layers": load.layer_ids.tolist(),
        "load": tokens.tolist(),
        "hot": [
            {
                "layer": int(load.layer_ids[row]),
                "expert": expert,
                "tokens": int(load.tokens[row, expert]),
                "ratio": round(float(load.share[row, expert]) * tokens.shape[1], 4),
            }
            for row, expert in load.hottest(HOT_EXPERTS)
        ],
        "expert_balance": balance(tokens),
        "balance": round(sum(replicas.values()) / len(replicas), 4) if replicas else None,
        "replica_balance": replicas,
    } | ({"expert_names": names} if names else {})
