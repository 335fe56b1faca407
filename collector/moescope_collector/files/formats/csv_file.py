"""Opens CSV, as ClickHouse writes it and as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import IO, Any, NamedTuple

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from moescope_collector.errors import UserError
from moescope_collector.files.rows.table import (
    FRACTIONS,
    REQUIRED,
    Table,
    check_columns,
    check_rows,
    find_columns,
)

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SEPARATORS = ",;\t|"
HEAD_BYTES, HEAD_LINES = 2**16, 100  # in which the header is looked for
BLOCK_BYTES = 2**22
FEW = pa.dictionary(pa.int32(), pa.string())  # for columns of few different values, which are then read once


class Header(NamedTuple):
    separator: str
    width: int
    found: dict[str, int]
    line: int  # from 1
    end: int  # in bytes


def csv_columns(file: IO[bytes]) -> Table:
    """Every column comes as text, since only its neighbours can tell what 1.234 means."""
    data = _as_utf8(file.read())
    header = _find_header(data)
    check_columns(header.found)
    if not re.compile(rb"\S").search(data, header.end):
        raise UserError("it has a header, but no rows.")
    table = _rows(data, header)
    columns = {name: table[name].combine_chunks() for name in header.found}
    rows = None
    if pc.any(_is_blank(columns["token_count"])).as_py():
        rows = np.flatnonzero(~np.asarray(reduce(pc.and_, map(_is_blank, columns.values()))))
        columns = {name: column.take(rows) for name, column in columns.items()}

    def row_name(row: int) -> str:
        line, _ = next(islice(_records(data, header), row if rows is None else int(rows[row]), None))
        return f"line {line}"

    return Table(columns, row_name, header.separator == ",")


def _as_utf8(data: bytes) -> bytes:
    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)["encoding"]
    if encoding in ("ascii", None):
        return data
    try:  # Windows-1252 stands for any other code page, but leaves five bytes undefined
        return data.decode(encoding, "replace" if encoding == "Windows-1252" else "strict").encode()
    except UnicodeError:
        raise UserError(f"it starts as {encoding.upper()}, but is cut short or damaged.") from None


def _find_header(data: bytes) -> Header:
    """The first line that names the most of the columns that we need. A title may stand above it."""
    best, end = None, 0
    for number, line in enumerate(data[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_LINES], start=1):
        end += len(line)
        for separator in SEPARATORS:
            headings = next(csv.reader([line.decode(errors="replace")], delimiter=separator), [])
            header = Header(separator, len(headings), find_columns(headings), number, end)
            if _needed(header) == len(REQUIRED):
                return header
            if _needed(header) > (_needed(best) if best else 0):
                best = header
    if best is None:
        raise UserError(
            "it is not a .pt, .json, .npy, .npz or Parquet file, nor CSV with a header that names "
            f"{', '.join(REQUIRED)}. `moescope sql --format CSVWithNames` writes one."
        )
    return best


def _needed(header: Header) -> int:
    return sum(name in header.found for name in REQUIRED)


def _rows(data: bytes, header: Header) -> pa.Table:
    """Arrow reads a file whose every line is a row as wide as the header. Any other is looked over first."""
    ending = data[header.end - 1]
    check_rows(lines := data.count(ending, header.end) + (data[-1] != ending))
    with suppress(pa.ArrowInvalid):
        if len(table := _parse(memoryview(data)[header.end :], header, header.width)) == lines:
            return table
    return _parse(_evened(data, header), header, max(header.found.values()) + 1)


def _parse(body: Any, header: Header, width: int) -> pa.Table:
    names = {position: name for name, position in header.found.items()}
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(
            column_names=[names.get(position, str(position)) for position in range(width)],
            block_size=BLOCK_BYTES,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=list(header.found),
            column_types={name: pa.large_string() if name in FRACTIONS else FEW for name in header.found},
            null_values=["", "\\N"],
            strings_can_be_null=True,
        ),
    )


def _evened(data: bytes, header: Header) -> bytes:
    """Rows that differ from the header only by empty cells are made as wide as each other."""
    width, evened = max(header.found.values()) + 1, io.StringIO()
    writer = csv.writer(evened, delimiter=header.separator, quoting=csv.QUOTE_ALL)
    for line, cells in _records(data, header):
        if "".join(cells[header.width :]).strip() or (len(cells) < width and "".join(cells).strip()):
            cause = (
                "Is it cut short?"
                if len(cells) < width
                else "Is there a separator in a value without quotes?"
            )
            raise UserError(
                f"line {line} has {len(cells)} values, but the header has {header.width}. {cause}"
            )
        writer.writerow((cells + [""] * width)[:width])
    return evened.getvalue().encode()


def _records(data: bytes, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it starts on. This is slow, and only for rows in doubt."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="")
    reader = csv.reader(islice(text, header.line, None), delimiter=header.separator)
    line = header.line + 1
    try:
        for cells in reader:
            last = header.line + reader.line_num
            if last > line and any(_holds_a_row(cell, header) for cell in cells):
                raise csv.Error
            yield line, cells
            line = last + 1
    except csv.Error:
        raise UserError(f"line {line} has a value that does not end. Is a quote missing?") from None


def _holds_a_row(cell: str, header: Header) -> bool:
    """A quote that was left open takes in the rows below it, which would be lost without a word."""
    return any(line.count(header.separator) == header.width - 1 for line in cell.splitlines())


def _is_blank(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return pc.utf8_is_space(column.dictionary).take(column.indices).fill_null(True)
    return pc.utf8_is_space(column).fill_null(True)
