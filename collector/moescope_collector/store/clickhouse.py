"""Writes windows to ClickHouse and reads them back."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError, OperationalError

from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.errors import UserError
from moescope_collector.store import rows
from moescope_collector.store.migrations import migrate
from moescope_schema import sql
from moescope_schema.addresses import redacted, root_cause
from moescope_schema.window import Window

DEFAULT_DATABASE = "moescope"
READER_SETTINGS = {
    "max_execution_time": 60,
    "max_memory_usage": 4 * 2**30,
    "max_result_bytes": 2**28,
    "do_not_merge_across_partitions_select_final": 1,  # a resent window lands in the same partition
    "session_timezone": "UTC",  # as the timestamps are, or now() and literals would be hours off
    "readonly": 1,  # last, since it forbids changing the others
}
SYNTAX_ERROR = 62  # ClickHouse's error code


class Store:
    """Safe to share between threads. Each read has a client of its own, so it holds up no write."""

    def __init__(self, connect: Callable[..., Client], database: str) -> None:
        connect = partial(connect, show_clickhouse_errors="scrub")
        self._tag = f"moescope-{secrets.token_hex(8)}"
        self._new_reader = partial(
            connect, database=database, settings={"log_comment": self._tag} | READER_SETTINGS
        )
        self._idle_readers: list[Client] = []
        # Embedded ClickHouse runs only while a client is open.
        with closing(connect(database="system")) as first:
            if not first.command(sql.query("database_exists"), {"database": database}):
                first.command(sql.query("create_database"), {"database": database})
            self._writer = connect(database=database, settings={"async_insert": 0})
        try:
            migrate(self._writer)
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, server_url: str | None, embedded_path: Path) -> Self:
        """The server at that URL, whose path names the database, or else embedded ClickHouse."""
        try:
            if server_url is None:
                if "?" in str(embedded_path):  # chdb reads the rest as options, and would write elsewhere
                    raise UserError(f"Embedded ClickHouse cannot use a path with a '?': {embedded_path}")
                connect = partial(clickhouse_connect.get_client, interface="chdb", path=str(embedded_path))
                return cls(connect, DEFAULT_DATABASE)
            url = urlsplit(server_url)
            connect = partial(
                clickhouse_connect.get_client,
                dsn=url._replace(path="").geturl(),
                interface=url.scheme,
                autogenerate_session_id=False,  # a session takes one query at a time
            )
            return cls(connect, url.path.strip("/") or DEFAULT_DATABASE)
        except (ClickHouseError, ValueError) as error:
            place = redacted(server_url) if server_url else embedded_path
            raise UserError(f"Cannot open ClickHouse at {place}: {explain(error)}") from None

    def close(self) -> None:
        for client in (self._writer, *self._idle_readers):
            client.close()

    def write(self, windows: Sequence[Window]) -> None:
        """Returns once the windows are on disk. Writing a window again changes nothing."""
        for name, table in rows.to_tables(windows):
            self._writer.insert_arrow(name, table)

    def models(self, since_ms: int) -> list[dict[str, Any]]:
        return self._read("models", since_ms=since_ms).to_pylist()  # type: ignore[no-any-return]

    def replica_health(self, since_ms: int) -> list[dict[str, Any]]:
        return self._read("replica_health", since_ms=since_ms).to_pylist()  # type: ignore[no-any-return]

    def expert_load(self, model: str, experts: int, since_ms: int) -> ExpertLoad:
        table = self._read("expert_load", model=model, experts=experts, since_ms=since_ms)
        picks, gate_score, latency_us = (
            table[name].combine_chunks().flatten().to_numpy().reshape(-1, experts)
            for name in ("picks", "gate_score", "latency_us")
        )
        is_measured = all(table["latency_is_measured"].to_pylist())
        return ExpertLoad(table["layer_idx"].to_numpy(), picks, gate_score, latency_us, is_measured)

    def run_sql(self, statement: str, output_format: str) -> bytes:
        """Runs the owner's own SQL, read-only. A FORMAT clause in the statement wins."""
        with closing(self._new_reader()) as reader:  # a new one, since a USE would stick
            try:
                return reader.raw_query(statement, fmt=output_format)
            except DatabaseError as error:
                if error.code != SYNTAX_ERROR:
                    raise
            return reader.raw_query(statement)  # it has its own FORMAT, or fails in its own words

    def cancel_reads(self) -> None:
        """Ends this store's running queries, so that a shutdown need not wait for them."""
        with suppress(ClickHouseError):
            self._writer.command(sql.query("cancel_reads"), {"tag": self._tag})

    def _read(self, query: str, **parameters: object) -> pa.Table:
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = self._new_reader()
        try:
            return reader.query_arrow(sql.query(query), parameters)
        finally:
            self._idle_readers.append(reader)


def explain(error: Exception) -> str:
    """One line. The client's own text for a failed connection names no cause."""
    if isinstance(error, OperationalError) and error.__cause__:
        return f"the server does not answer ({root_cause(error)})"
    return " ".join(str(error).split())
