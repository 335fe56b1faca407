"""What the evaluator keeps in ClickHouse: alerts, drift scores and the rules' memory."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.judging import memory
from moescope_collector.alerts.judging.monitor import Score
from moescope_collector.store.database import Database

SECONDS = pa.timestamp("s", "UTC")
LABELS = pa.map_(pa.string(), pa.string())
ALL = 2**32 - 1


def read_alerts(database: Database, ended_since: float, model: str = "", limit: int = ALL) -> list[Alert]:
    """Those that are open, and those that ended since then."""
    rows = database.rows("alerts/episodes", since=int(max(0, ended_since)), model=model, limit=limit)
    return [_alert(**row) for row in rows]


def _alert(labels_json: str, annotations_json: str, details: str, is_muted: int, **rest: Any) -> Alert:
    labels, annotations = json.loads(labels_json), json.loads(annotations_json)
    return Alert(
        labels, annotations=annotations, details=json.loads(details), is_muted=bool(is_muted), **rest
    )


def write_alerts(database: Database, alerts: Sequence[Alert]) -> None:
    version = database.now_ns()  # a collector that takes over may have a clock that is behind
    columns = {
        "fingerprint": [each.fingerprint for each in alerts],
        "version": [version] * len(alerts),
        "state": [each.state for each in alerts],
        "is_muted": [each.is_muted for each in alerts],
        "starts_at": pa.array([each.starts_s for each in alerts], SECONDS),
        "fired_at": pa.array([each.fired_s for each in alerts], SECONDS),
        "ends_at": pa.array([each.ends_s for each in alerts], SECONDS),
        "labels": pa.array([each.labels for each in alerts], LABELS),
        "annotations": pa.array([each.annotations for each in alerts], LABELS),
        "details": [json.dumps(each.details) for each in alerts],
    }
    database.insert("alert_episodes", pa.table(columns))


def write_scores(database: Database, scores: Sequence[Score]) -> None:
    columns = {
        "model": [each.model for each in scores],
        "phase": [each.phase for each in scores],
        "timestamp": pa.array([int(each.start_s) for each in scores], SECONDS),
        "score": [each.drift.score for each in scores],
        "threshold": [each.drift.threshold for each in scores],
        "layer_ids": [each.layer_ids for each in scores],
        "layer_scores": [each.drift.layer_scores for each in scores],
    }
    database.insert("drift_scores", pa.table(columns))


def read_memory(database: Database, model: str) -> bytes | None:
    rows = database.rows("alerts/memory", model=model)
    return bytes.fromhex(rows[0]["memory"]) if rows else None


def write_memory(database: Database, model: str, remembered: memory.Memory) -> None:
    database.insert("rule_memories", pa.table({"model": [model], "memory": [memory.to_bytes(remembered)]}))
