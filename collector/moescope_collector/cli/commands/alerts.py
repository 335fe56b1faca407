"""`moescope alerts` and `moescope backtest`."""

import json
from typing import Annotated

import typer

from moescope_collector.cli.options import AsJson, Config, Model, Until, collector, seconds
from moescope_collector.cli.sources import Experts, File, LastOrAll

commands = typer.Typer()


@commands.command()
def alerts(
    model: Annotated[str | None, typer.Option(help="By default, all.")] = None,
    last: Annotated[
        str, typer.Option(help="How far back to list resolved alerts, such as 90m or 7d.")
    ] = "1d",
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the current alerts with their causes, and the recent ones."""
    parameters = {"model": model or "", "last_s": seconds(last, "--last"), "limit": limit}
    episodes = collector().json("GET", "/api/alerts", params=parameters)
    if as_json:
        print(json.dumps(episodes))
        return
    from moescope_collector.cli.alert_tables import print_alerts

    print_alerts(episodes, last, is_cut=len(episodes) == limit)


@commands.command()
def backtest(
    file: File = None,
    model: Model = None,
    phase: Annotated[str | None, typer.Option(help="prefill or decode. By default, all.")] = None,
    last: LastOrAll = None,
    until: Until = None,
    experts: Experts = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Run the alert rules over a file or a stored range, and list what would have fired."""
    from moescope_collector.cli.backtest import backtest_file, backtest_store

    if file is None:
        result = backtest_store(model, phase, last, until, config)
    else:
        result = backtest_file(file, model, phase, last, until, experts, config)
    if as_json:
        print(json.dumps(result.entries))
        return
    from moescope_collector.cli.alert_tables import print_backtest

    print_backtest(result)
