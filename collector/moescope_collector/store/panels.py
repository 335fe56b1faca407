"""Runs the catalogue's queries, and gives their rows as plain values."""

import threading
import time
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from clickhouse_connect.driver.exceptions import DatabaseError
from pydantic_core import from_json, to_json

from moescope_collector.errors import UserError
from moescope_collector.store.database import Database, Pool
from moescope_dashboards.catalogue.types import Query
from moescope_schema import sql

MAX_SECONDS = 20
LIMITS = {"max_execution_time": MAX_SECONDS, "max_memory_usage": 2 * 2**30, "max_result_bytes": 2**24}
PAST_A_LIMIT = {
    "TIMEOUT_EXCEEDED": f"takes over {MAX_SECONDS} seconds",
    "MEMORY_LIMIT_EXCEEDED": "needs too much memory",
    "TOO_MANY_ROWS_OR_BYTES": "has too many values to draw",
}
HEATMAP_DIGITS = 5  # more than the eye or a label shows, and a third of the bytes
STEPS = [sql.query(f"panels/parts/{name}") for name in ("steps", "minute_steps", "expert_steps")]
SHAPE, ROUNDING = sql.query("panels/parts/shape"), sql.query("panels/parts/rounding")
FRAME_PARAMETERS = ("since", "until", "step_s", "model", "replica", "tenant")


class PanelReader:
    """Safe to share between threads."""

    def __init__(self, database: Database) -> None:
        self._readers = Pool(partial(database.new_reader, LIMITS))
        self._frame_in_second = lru_cache(maxsize=64)(self._read_frame)
        self._framing = threading.Lock()  # the panels of a refresh come together, and one reads for all

    def close(self) -> None:
        self._readers.close()

    def read(self, query: Query, parameters: Mapping[str, object]) -> dict[str, Any]:
        """`rows`, with times in Unix seconds. A heatmap's `x` is the same in each, so it is given once."""
        table = self.table(query, parameters)
        shared = {}
        if table.num_rows and "x" in table.column_names and pa.types.is_list(table["x"].type):
            shared["x"], table = table["x"][0].as_py(), table.drop_columns("x")
        columns = [_values(column.combine_chunks()) for column in table.columns]
        rows = [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
        return {"rows": rows, **shared}

    def table(self, query: Query, parameters: Mapping[str, object]) -> pa.Table:
        """Binds the range's steps and the model's shape as constants, in place of the SQL that finds them.

        That SQL is there for Grafana. To plan it again for each panel takes longer than to read the rows.
        """
        if not (steps := next((each for each in STEPS if each in query.sql), None)):
            return self._run(query.sql, dict(parameters))
        before, _, after = query.sql.partition(steps)
        with self._framing:
            asked = to_json({name: parameters[name] for name in FRAME_PARAMETERS})
            frame = self._frame_in_second(steps, asked, int(time.monotonic()))
        after = ROUNDING + after.replace(SHAPE, "0 AS unused")  # something must stand between the commas
        constants = "".join(f"{{{name}:Int64}} AS {name}, " for name in frame if name in after)
        return self._run(before + constants + after, {**parameters, **frame})

    def _read_frame(self, steps: str, asked: bytes, _second: int) -> dict[str, int]:
        [frame] = self._run(sql.query("panels/frame").replace(STEPS[0], steps), from_json(asked)).to_pylist()
        return dict(frame)

    def _run(self, statement: str, parameters: dict[str, object]) -> pa.Table:
        try:
            with self._readers.client() as client:
                return client.query_arrow(statement, parameters)
        except DatabaseError as error:
            if cause := PAST_A_LIMIT.get(error.name or ""):
                raise UserError(f"This {cause}. Choose a shorter range, or fewer layers.") from None
            raise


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
