"""`moescope sql`."""

import sys
from typing import Annotated

import typer

from moescope_collector.cli.options import collector

TABLE = "PrettyCompactNoEscapes"

commands = typer.Typer()


@commands.command()
def sql(
    statement: Annotated[str, typer.Argument(help="A read-only ClickHouse query.")],
    output_format: Annotated[
        str,
        typer.Option("--format", help="A ClickHouse output format, such as JSONEachRow or CSVWithNames."),
    ] = TABLE,
) -> None:
    """Query the stored routing, as in: SELECT * FROM moe_expert_trace."""
    output = collector().sql(statement, output_format)
    sys.stdout.buffer.write(output)
    if not output and output_format == TABLE:
        print("No rows.", file=sys.stderr)
