"""`moescope hot`."""

import json
from typing import Annotated

import typer

from moescope_collector.cli.options import AsJson, Last, Model, Revision, collector, seconds

commands = typer.Typer()


@commands.command()
def hot(
    model: Model = None,
    revision: Revision = None,
    last: Last = "1h",
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the hottest (layer, expert) pairs."""
    report = collector().routing(model, seconds(last, "--last"), limit, revision)
    if as_json:
        print(json.dumps(report))
        return
    from rich.console import Console

    from moescope_collector.cli.hot_table import hot_table

    Console().print(hot_table(report, f"in the last {last}"))
