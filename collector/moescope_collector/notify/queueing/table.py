"""Deliveries as rows of ClickHouse."""

import json
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from moescope_collector.alerts.alert import Alert
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.store.database import Database

TIMES = ("created", "updated", "due")
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("receiver", "group_key", "id", "kind", "state", "last_error", "alerts")]
    + [(name, pa.uint32()) for name in ("version", "attempts", "unanswered")]
    + [(name, pa.timestamp("ms", "UTC")) for name in TIMES]
    + [("group_labels", pa.map_(pa.string(), pa.string())), ("fingerprints", pa.list_(pa.string()))]
)


def save(database: Database, deliveries: list[Delivery]) -> None:
    """Safe to repeat: of a delivery's rows, the highest version stays."""
    database.insert("alert_deliveries", pa.Table.from_pylist(list(map(_row, deliveries)), SCHEMA))


def load(database: Database) -> list[Delivery]:
    return list(map(_delivery, database.rows("notify/outbox")))


def _row(delivery: Delivery) -> dict[str, Any]:
    times = {name: datetime.fromtimestamp(getattr(delivery, f"{name}_s"), UTC) for name in TIMES}
    return {
        **vars(delivery),
        **times,
        "group_key": delivery.group_key,
        "fingerprints": [alert.fingerprint for alert in delivery.message],
        "alerts": json.dumps([vars(alert) for alert in delivery.alerts]),
    }


def _delivery(row: dict[str, Any]) -> Delivery:
    row |= {f"{name}_s": row.pop(name).timestamp() for name in TIMES}
    row["alerts"] = tuple(Alert(**fields) for fields in json.loads(row["alerts"]))
    row["group_labels"] = dict(row["group_labels"])
    return Delivery(**row)
