"""Connections to ClickHouse, embedded or on a server."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from moescope_collector.errors import MissingExtraError, UserError
from moescope_schema import sql
from moescope_schema.addresses import root_cause
from moescope_schema.cluster import on_cluster

DEFAULT_DATABASE = "moescope"
SETTINGS = {
    "do_not_merge_across_partitions_select_final": 1,  # a resent window lands in the same partition
    "session_timezone": "UTC",  # as the timestamps are, or now() and literals would be hours off
    # A statement's fourth run would compile it, which takes several times as long as it does.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
}
WRITER_SETTINGS = SETTINGS | {
    "async_insert": 0,
    "distributed_foreground_insert": 1,  # or a cluster acknowledges before the shards have the rows
    "parallel_distributed_insert_select": 0,  # or each shard would roll up only its own rows
    "distributed_ddl_output_mode": "throw_only_active",  # a node that is down catches up later
    "max_partitions_per_insert_block": 0,  # one batch may hold late windows of many days
    "max_block_size": 1024,  # rows of arrays are large: so many stay in the CPU's cache
}
EMBEDDED_WRITER_SETTINGS = WRITER_SETTINGS | {
    "max_threads": 1,  # less CPU in all, and the senders need the other cores
    "max_final_threads": 1,
    "storage_file_read_method": "pread",  # an insert passes through a file, and mapping it costs more
}
EMBEDDED_SERVER_SETTINGS = {
    "memory_worker_period_ms": 1000,  # or it is most of an idle collector's CPU
}
READER_SETTINGS = SETTINGS | {
    "max_execution_time": 60,
    "max_memory_usage": 4 * 2**30,
    "max_result_bytes": 2**28,
}


class Database:
    """Safe to share between threads. Each call has a client to itself, so none holds up another."""

    def __init__(self, server_url: str | None, embedded_path: Path, cluster: str | None) -> None:
        self.cluster = cluster
        self.is_embedded = server_url is None
        connect, name = _connector(server_url, embedded_path)
        connect = partial(connect, show_clickhouse_errors="scrub")
        self._tag = f"moescope-{secrets.token_hex(8)}"
        self._connect = partial(connect, database=name)
        self._readers = Pool(self.new_reader)
        writing = EMBEDDED_WRITER_SETTINGS if self.is_embedded else WRITER_SETTINGS
        self._writers = Pool(partial(self._connect, settings=writing))
        self._keeper = connect(database="system")  # embedded ClickHouse runs only while a client is open
        try:
            if not self._keeper.command(sql.query("setup/database_exists"), {"database": name}):
                for statement in self._everywhere(sql.query("setup/create_database")):
                    self._keeper.command(statement, {"database": name})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for each in (self._readers, self._writers, self._keeper):
            each.close()

    def new_reader(self, limits: dict[str, Any] | None = None) -> Client:
        settings = {"log_comment": self._tag} | READER_SETTINGS | (limits or {})
        return self._connect(settings=settings | {"readonly": 1})  # last: it forbids changing the others

    def read(self, query: str, **parameters: object) -> pa.Table:
        with self._readers.client() as client:
            return client.query_arrow(sql.query(query), parameters)

    def rows(self, query: str, **parameters: object) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.read(query, **parameters).to_pylist()
        return rows

    def run(self, query: str, **parameters: object) -> None:
        with self._writers.client() as client:
            client.command(sql.query(query), parameters)

    def insert(self, table: str, rows: pa.Table) -> None:
        with self._writers.client() as client:
            client.insert_arrow(table, rows)

    def change_schema(self, statements: list[str], **parameters: object) -> None:
        with self._writers.client() as client:
            for statement in statements:
                for each in self._everywhere(statement):
                    client.command(each, parameters)

    def state(self) -> dict[str, int]:
        return {row["name"]: row["value"] for row in self.rows("state")}

    def now_ns(self) -> int:
        """By ClickHouse's clock, which all collectors share."""
        return int(self.rows("now")[0]["now_ns"])

    def cancel_reads(self) -> None:
        """Ends this collector's running queries, so that a shutdown need not wait for them."""
        with suppress(ClickHouseError):
            self.run("cancel_reads", tag=self._tag)

    def _everywhere(self, statement: str) -> list[str]:
        return on_cluster(statement, self.cluster) if self.cluster else [statement]


class Pool:
    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._idle: list[Client] = []

    @contextmanager
    def client(self) -> Iterator[Client]:
        idle = None
        with suppress(IndexError):  # connecting in its handler would make it the cause of a failure
            idle = self._idle.pop()
        client = idle or self._connect()
        try:
            yield client
        except BaseException:
            client.close()  # chdb 26.3 would put what a failed query had written before the next result
            raise
        self._idle.append(client)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _connector(server_url: str | None, embedded_path: Path) -> tuple[Callable[..., Client], str]:
    """How to connect, and the database's name."""
    if server_url is None:
        if find_spec("chdb") is None:
            raise MissingExtraError("collector", "MOESCOPE_CLICKHOUSE_URL or embedded ClickHouse")
        if "?" in str(embedded_path):  # chdb reads the rest as options, and would write elsewhere
            raise UserError(f"Embedded ClickHouse cannot use a path with a '?': {embedded_path}")
        options: dict[str, Any] = {"path": str(embedded_path), "chdb_options": EMBEDDED_SERVER_SETTINGS}
        return partial(clickhouse_connect.get_client, interface="chdb", **options), DEFAULT_DATABASE
    url = urlsplit(server_url)
    connect = partial(
        clickhouse_connect.get_client,
        dsn=url._replace(path="").geturl(),
        interface=url.scheme,
        autogenerate_session_id=False,  # a session takes one query at a time
        form_encode_query_params=True,  # some parameters are longer than a URL may be
    )
    return connect, url.path.strip("/") or DEFAULT_DATABASE


def chunks(values: list[Any], size: int) -> list[list[Any]]:
    """For a parameter that could be too long for one statement."""
    return [values[first : first + size] for first in range(0, len(values), size)]


def explain(error: BaseException) -> str:
    """One line. The client's own text for a failed connection names no cause."""
    if isinstance(error, OperationalError) and error.__cause__:
        return f"the server does not answer ({root_cause(error)})"
    return " ".join(str(error).split())
