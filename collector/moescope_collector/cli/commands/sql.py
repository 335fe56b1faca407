"""`moescope sql`."""

import json
import sys

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import Target
from moescope_collector.errors import UserError

TABLE = "PrettyCompactNoEscapes"


@click.command(epilog='For example: moescope sql "SELECT * FROM moe_expert_trace LIMIT 5"')
@click.argument("statement")
@click.option(
    "--format",
    "output_format",
    metavar="NAME",
    help="A ClickHouse output format, such as CSVWithNames. [default: a table]",
)
@flags.target
@flags.as_json
def sql(target: Target, statement: str, output_format: str | None, as_json: bool) -> None:
    """Query the stored routing in read-only ClickHouse SQL."""
    if as_json and output_format:
        raise UserError("Give --json or --format, not both.")
    with progress("Querying"):
        output = target.client().sql(statement, "JSONEachRow" if as_json else output_format or TABLE)
    if as_json:
        print(json.dumps(_rows(output)))
    elif not output_format and output.lstrip().startswith("┌".encode()):  # unless a FORMAT clause won
        print(output.decode(errors="replace"), end="")
    elif output or output_format:
        sys.stdout.buffer.write(output)
        sys.stdout.flush()
    else:
        print("No rows.", file=sys.stderr)


def _rows(output: bytes) -> list[object]:
    try:
        return [dict(**json.loads(line.decode(errors="replace"))) for line in output.splitlines()]
    except (ValueError, TypeError):
        raise UserError("Give --json or a FORMAT clause, not both.") from None
