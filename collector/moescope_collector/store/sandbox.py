"""Runs raw SQL, which may read the stored routing and do nothing else.

ClickHouse's `readonly` setting protects the tables alone: under it, file() still reads and INTO OUTFILE still
writes. So each statement also has to pass `sandbox_rules`.
"""

import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError
from urllib3.exceptions import HTTPError

from moescope_collector.errors import BusyError, SqlRefusedError
from moescope_collector.store.database import Pool
from moescope_collector.store.sandbox_rules import Forbidden, checked
from moescope_schema import sql

MAX_QUERIES = 4
MAX_STATEMENT_BYTES = 100_000  # a server takes a bound parameter of up to 128 KiB
MAX_OUTPUT_BYTES = 2**29  # ClickHouse's limits miss what formatting adds, as by repeating a constant
FUNCTIONS_KEPT_S = 60  # listing them takes 30 ms, and a server can gain some
LIMITS = {
    "max_execution_time": 60,
    "max_memory_usage": 2 * 2**30,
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
                query, output_format = checked(text, output_format, other_databases, self._list(reader))
                read = _read_embedded if reader.uri.startswith("chdb:") else _read_from_server
                return read(reader, query, output_format)
        finally:
            self._places.release()

    def _list(self, reader: Client) -> Forbidden:
        if not self._forbidden or time.monotonic() > self._forbidden[1] + FUNCTIONS_KEPT_S:
            self._forbidden = Forbidden.among(_rows(reader, "sandbox/functions")), time.monotonic()
        return self._forbidden[0]


def _read_embedded(reader: Client, query: str, output_format: str) -> bytes:
    """Through a pipe, since chdb would gather any amount of output. Closing the pipe ends the query."""
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as beside:
        output = beside.submit(_read_bounded, os.fdopen(reading, "rb"))
        try:
            reader.raw_query(f"{query} INTO OUTFILE '/dev/fd/{writing}' APPEND FORMAT {output_format}")
        finally:
            os.close(writing)
            result = output.result()  # if it is too long, that is why the query failed
    return result


def _read_from_server(reader: Client, query: str, output_format: str) -> bytes:
    whole = {"wait_end_of_query": 1}  # or a late error would pass for a part of the result
    try:
        return _read_bounded(reader.raw_stream(query, settings=whole, fmt=output_format))
    except HTTPError as error:
        raise OperationalError("The result was cut short.") from error


def _read_bounded(stream: Any) -> bytes:
    with closing(stream):
        output: bytes = stream.read(MAX_OUTPUT_BYTES + 1)
    if len(output) > MAX_OUTPUT_BYTES:
        raise SqlRefusedError(f"The formatted result is over {MAX_OUTPUT_BYTES:,} bytes. Ask for less.")
    return output


def _parse(reader: Client, statement: str) -> tuple[str, list[str]]:
    """The statement as ClickHouse understood it, and the databases that it may not name."""
    try:
        statement.encode()
        [(text, other_databases)] = _rows(reader, "sandbox/parse", statement=statement)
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
