"""Results, for the terminal. Names go in as `Text`, never as markup."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text


def show(result: RenderableType, *, soft_wrap: bool = False) -> None:
    Console().print(result, crop=False, soft_wrap=soft_wrap)  # a link that is cropped leads nowhere


def figures_table(columns: Mapping[str, tuple[str, str]], rows: Iterable[Mapping[str, Any]]) -> Table:
    """`columns` gives each key's heading and format. An unknown value is a dash."""
    table = Table(box=box.SIMPLE_HEAD)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    for row in rows:
        cells = ("-" if row[key] is None else form.format(row[key]) for key, (_, form) in columns.items())
        table.add_row(*map(Text, cells))
    return table
