"""Opens Parquet."""

from typing import IO

import pyarrow as pa

from moescope_collector.errors import UserError
from moescope_collector.files.checks import check_expansion
from moescope_collector.files.rows.table import LABELS, Table, check_columns, check_rows, find_columns

ROW_BYTES = 64  # about what a row takes in memory, however well it is packed


def parquet_columns(file: IO[bytes], size: int) -> Table:
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(file)
        fields = list(metadata.schema.to_arrow_schema())
        check_columns(found := find_columns(field.name for field in fields))
        check_rows(metadata.num_rows)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_expansion(
            max(metadata.num_rows * ROW_BYTES, sum(group.total_byte_size for group in groups)), size
        )
        headings = {name: fields[position].name for name, position in found.items()}
        # As dictionaries, a long label takes its memory once, and not in each row.
        labels = [heading for name, heading in headings.items() if name in LABELS]
        table = pq.ParquetFile(file, metadata=metadata, read_dictionary=labels).read(list(headings.values()))
        table.validate(full=True)  # the reader does not check a dictionary's indices
        columns = {name: table[heading].combine_chunks() for name, heading in headings.items()}
    except (pa.ArrowException, OSError, KeyError):
        raise UserError("the Parquet file is cut short or damaged.") from None
    return Table(columns, lambda row: f"row {row + 1}")
