"""Runs raw SQL, which may read the stored routing and do nothing else.

ClickHouse's `readonly` setting protects the tables alone: under it, file() still reads and INTO OUTFILE still
writes. So each statement also has to pass `sandbox_rules`.
"""

import json
import threading
import time
from collections.abc import Callable
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from moescope_collector.errors import BusyError, SqlRefusedError
from moescope_collector.store.database import Pool
from moescope_collector.store.sandbox_rules import Forbidden, checked
from moescope_schema import sql

MAX_QUERIES = 4
MAX_STATEMENT_BYTES = 100_000  # a server takes a bound parameter of up to 128 KiB
FUNCTIONS_KEPT_S = 60  # listing them takes 30 ms, and a server can gain some
LIMITS = {
    "max_execution_time": 60,
    "max_memory_usage": 2 * 2**30,
    # The formatted result is held whole, outside the memory limit, and can be ten times these bytes.
    "max_result_bytes": 2**26,
    "max_result_rows": 10**6,
    "max_bytes_ratio_before_external_group_by": 0,  # past the memory limit, fail rather than fill the disk
    "max_bytes_ratio_before_external_sort": 0,
}


class Sandbox:
    """Safe to share between threads."""

    def __init__(self, new_reader: Callable[[dict[str, Any]], Client]) -> None:
        """`new_reader` opens a read-only client on the collector's database, with the limits given."""
        self._readers = Pool(lambda: new_reader(LIMITS))
        self._places = threading.BoundedSemaphore(MAX_QUERIES)
        self._forbidden: tuple[Forbidden, float] | None = None  # and when they were listed

    def close(self) -> None:
        self._readers.close()

    def run(self, statement: str, output_format: str) -> bytes:
        if len(statement.encode(errors="replace")) > MAX_STATEMENT_BYTES:
            raise SqlRefusedError(f"The statement is longer than {MAX_STATEMENT_BYTES:,} bytes.")
        if not self._places.acquire(blocking=False):  # waiting would hold a thread that ingest can use
            raise BusyError(f"{MAX_QUERIES} SQL queries are running already. Try again when one has ended.")
        try:
            with self._readers.client() as reader:
                text, other_databases = _parse(reader, statement)
                return reader.raw_query(checked(text, output_format, other_databases, self._list(reader)))
        finally:
            self._places.release()

    def _list(self, reader: Client) -> Forbidden:
        if not self._forbidden or time.monotonic() > self._forbidden[1] + FUNCTIONS_KEPT_S:
            self._forbidden = Forbidden.among(_rows(reader, "sandbox_functions")), time.monotonic()
        return self._forbidden[0]


def _parse(reader: Client, statement: str) -> tuple[str, list[str]]:
    """The statement as ClickHouse understood it, and the databases that it may not name."""
    try:
        statement.encode()
        [(text, other_databases)] = _rows(reader, "sandbox_parse", statement=statement)
    except UnicodeError:
        raise SqlRefusedError("The statement is not UTF-8. Write other bytes with unhex().") from None
    except DatabaseError as error:
        if error.name != "SYNTAX_ERROR":
            raise
        cause = str(error).partition("In scope SELECT formatQuerySingleLine")[0]  # the rest quotes our query
        raise SqlRefusedError(f"{' '.join(cause.split()).rstrip(' .:')}. (SYNTAX_ERROR)") from None
    return text, other_databases


def _rows(reader: Client, query: str, **parameters: str) -> list[Any]:
    output = reader.raw_query(sql.query(query), parameters, fmt="JSONCompactEachRow")
    return [json.loads(line.decode()) for line in output.splitlines()]
