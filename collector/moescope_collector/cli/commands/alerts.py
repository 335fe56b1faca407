"""`moescope alerts`."""

import json

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.sources import Target
from moescope_collector.durations import seconds


@click.command()
@click.option("--model", metavar="NAME", help="By default, all.")
@flags.last("1d")
@flags.limit(50, most=10_000)
@flags.target
@flags.as_json
def alerts(target: Target, model: str | None, last: str, limit: int, as_json: bool) -> None:
    """List current and recent alerts, with their causes."""
    last_s = seconds(last, "--last")
    with progress("Asking"):
        episodes = target.client().records("/api/alerts", "rule", model=model, last_s=last_s, limit=limit)
    if as_json:
        print(json.dumps(episodes))
        return
    from moescope_collector.cli.display import show
    from moescope_collector.cli.display.alerts import alerts_table

    show(alerts_table(episodes, last, is_cut=len(episodes) == limit))
