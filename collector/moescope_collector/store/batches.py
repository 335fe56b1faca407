"""How many spans one statement rolls up."""

from collections import Counter
from collections.abc import Iterable, Iterator

from moescope_collector.store.database import Database, chunks
from moescope_collector.store.spans import MOST_STARTS, Span, statements

LIGHT_CELLS = 2**20  # raw counts that one statement can hold in memory, however it groups them
WEIGHED_ROWS = 2**18


def batches(database: Database, spans: Iterable[Span], span_s: int, least: int) -> Iterator[set[Span]]:
    """The newest first, `least` starts at a time, and more where they hold little.

    A statement takes tens of milliseconds however little it reads, and an import may be thin for days on end.
    """
    by_start: dict[int, set[Span]] = {}
    for span in spans:
        by_start.setdefault(span[1], set()).add(span)
    for starts in chunks(sorted(by_start, reverse=True), MOST_STARTS):
        some = (span for start in starts for span in by_start[start])
        sizes = _sizes(database, some, span_s) if len(starts) > least else None
        batch: set[Span] = set()
        taken = cells = 0
        for start in starts:
            size = LIGHT_CELLS if sizes is None else sizes[start]
            if taken >= least and cells + size > LIGHT_CELLS:
                yield batch
                batch, taken, cells = set(), 0, 0
            batch |= by_start[start]
            taken, cells = taken + 1, cells + size
        yield batch


def _sizes(database: Database, spans: Iterable[Span], span_s: int) -> Counter[int] | None:
    """The raw cells at each start, or None if there are too many to count quickly."""
    sizes = Counter[int]()
    for chunk in statements(spans):
        rows = database.rows("rollups/span_sizes", span_s=span_s, most_rows=WEIGHED_ROWS, **chunk)
        if sum(row["rows"] for row in rows) == WEIGHED_ROWS:
            return None
        sizes.update({row["start_s"]: row["cells"] for row in rows})
    return sizes
