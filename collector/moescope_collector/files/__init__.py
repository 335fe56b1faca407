"""The one reader of routing files, which every command shares. docs/import.md describes the formats.

formats/ -> arrays/ -> Dump  -> windows            A Dump and a Trace each give a History to analyse,
         -> rows/   -> Trace -> trace_windows      and windows to import.
"""

from pathlib import Path

from moescope_collector.analysis.history import History
from moescope_collector.files.choice import Choice
from moescope_collector.files.formats.opening import read_file, read_plan

__all__ = ["Choice", "read_file", "read_plan", "read_routing"]


def read_routing(path: Path | str, *, experts: int | None = None, max_spans: int | None = None) -> History:
    """All of a file, or UserError. Neighbouring spans are joined until there are at most `max_spans`."""
    return read_file(Path(path), experts).routing(Choice(), max_spans).history
