"""Brings a database up to this release's schema."""

from clickhouse_connect.driver import Client

from moescope_collector.errors import UserError
from moescope_schema import sql


def migrate(client: Client) -> None:
    client.command(sql.query("create_migration_log"))
    stored = client.query(sql.query("schema_version")).result_rows[0][0]
    migrations = sql.migrations()
    if stored > migrations[-1].version:
        raise UserError(
            f"The data has schema version {stored}, from a newer moescope; this one knows up to "
            f"{migrations[-1].version}. Nothing was changed. Upgrade moescope to open it."
        )
    for migration in migrations:
        if migration.version > stored:
            for statement in migration.statements:
                client.command(statement)
            client.command(sql.query("log_migration"), {"version": migration.version})
