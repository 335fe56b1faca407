"""Brings a database up to this release's schema, and to the retention that was asked for."""

import time
from typing import NamedTuple

from clickhouse_connect.driver.exceptions import DatabaseError

from moescope_collector.errors import UserError
from moescope_collector.store.database import Database
from moescope_schema import sql

MAX_DAYS = 3650
DAY_S = 86_400


class Retention(NamedTuple):
    raw_days: int
    whole_since_s: int  # before this, raw data has expired under a shorter retention

    def oldest_s(self) -> int:
        """An older window would expire at once, or replace a rollup with itself alone."""
        return max(self.whole_since_s, int(time.time()) - self.raw_days * DAY_S)


def migrate(database: Database) -> None:
    """Safe when it is interrupted, and when another collector is doing the same."""
    _check_layout(database)
    migrations = sql.migrations()
    while (stored := _version(database)) < len(migrations):
        migration = migrations[stored]
        try:
            database.change_schema(migration.statements)
        except DatabaseError:
            if _version(database) == stored:  # otherwise someone else finished it, and moved on
                raise
        else:
            database.run("setup/log_migration", version=migration.version)
    if stored > len(migrations):
        raise UserError(
            f"The data has schema version {stored}, from a newer moescope; this one knows up to "
            f"{len(migrations)}. Nothing was changed. Upgrade moescope to open it."
        )
    database.change_schema(sql.views())


def set_retention(database: Database, raw_days: int | None, rollup_days: int | None) -> Retention:
    """None keeps what is stored, so a forgotten setting deletes nothing."""
    state = database.state()
    stored = {
        "raw_days": state.get("raw_days", sql.RAW_DAYS),
        "rollup_days": state.get("rollup_days", sql.ROLLUP_DAYS),
    }
    asked = {"raw_days": raw_days, "rollup_days": rollup_days}
    days = stored | {name: value for name, value in asked.items() if value is not None}
    if not 1 <= days["raw_days"] < days["rollup_days"] <= MAX_DAYS:
        raise UserError(
            f"raw_days ({days['raw_days']}) must be at least 1 and below "
            f"rollup_days ({days['rollup_days']}), which is at most {MAX_DAYS}."
        )
    expired_s = int(time.time()) - stored["raw_days"] * DAY_S
    if days["raw_days"] > stored["raw_days"] and database.rows("setup/has_rollups_before", before=expired_s):
        state["raw_whole_since"] = max(expired_s, state.get("raw_whole_since", 0))
        database.run("set_state", name="raw_whole_since", value=state["raw_whole_since"])
    if days != stored:
        database.change_schema(sql.split(sql.query("setup/set_retention")), **days)
        for name, value in days.items():
            database.run("set_state", name=name, value=value)
    return Retention(days["raw_days"], state.get("raw_whole_since", 0))


def _check_layout(database: Database) -> None:
    engines = [row["engine"] for row in database.rows("setup/migration_log_engine")]
    if not engines:
        database.change_schema([sql.query("setup/create_migration_log")])
    elif engines != ["Distributed"] and database.cluster:
        raise UserError(
            "This database was made for one server. Unset clickhouse_cluster, or name a new database."
        )
    elif engines == ["Distributed"] and not database.cluster:
        raise UserError("This database was made for a cluster. Set clickhouse_cluster to its name.")


def _version(database: Database) -> int:
    return int(database.read("setup/schema_version")[0][0].as_py())
