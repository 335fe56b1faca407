"""Runs the catalogue's queries, and gives their rows as plain values."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from clickhouse_connect.driver.exceptions import DatabaseError

from moescope_collector.errors import UserError
from moescope_collector.store.database import Database, Pool
from moescope_dashboards.catalogue.types import Query

MAX_SECONDS = 20
LIMITS = {"max_execution_time": MAX_SECONDS, "max_memory_usage": 2 * 2**30, "max_result_bytes": 2**24}
PAST_A_LIMIT = {
    "TIMEOUT_EXCEEDED": f"takes over {MAX_SECONDS} seconds",
    "MEMORY_LIMIT_EXCEEDED": "needs too much memory",
    "TOO_MANY_ROWS_OR_BYTES": "has too many values to draw",
}
HEATMAP_DIGITS = 5  # more than the eye or a label shows, and a third of the bytes


class PanelReader:
    """Safe to share between threads."""

    def __init__(self, database: Database) -> None:
        self._readers = Pool(partial(database.new_reader, LIMITS))

    def close(self) -> None:
        self._readers.close()

    def read(self, query: Query, parameters: Mapping[str, object]) -> dict[str, Any]:
        """`rows`, with times in Unix seconds. A heatmap's `x` is the same in each, so it is given once."""
        try:
            with self._readers.client() as client:
                table = client.query_arrow(query.sql, dict(parameters))
        except DatabaseError as error:
            if cause := PAST_A_LIMIT.get(error.name or ""):
                raise UserError(f"This {cause}. Choose a shorter range, or fewer layers.") from None
            raise
        shared = {}
        if table.num_rows and "x" in table.column_names and pa.types.is_list(table["x"].type):
            shared["x"], table = table["x"][0].as_py(), table.drop_columns("x")
        columns = [_values(column.combine_chunks()) for column in table.columns]
        rows = [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
        return {"rows": rows, **shared}


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        milliseconds = column.cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())
        return [None if each is None else each / 1000 for each in milliseconds.to_pylist()]
    if len(column) and pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        cells = _rounded(column.flatten().to_numpy(zero_copy_only=False).astype(np.float64))
        return [line.tolist() for line in np.split(cells, column.offsets.to_numpy()[1:-1])]
    return list(column.to_pylist())


def _rounded(values: np.ndarray) -> np.ndarray:
    """To a few significant digits, but never coarser than whole numbers: counts stay exact."""
    with np.errstate(divide="ignore"):
        decimals = HEATMAP_DIGITS - np.ceil(np.log10(np.abs(values)))
    scale = 10.0 ** np.nan_to_num(decimals).clip(0, 20)
    return np.asarray(np.round(values * scale) / scale)
