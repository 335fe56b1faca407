"""`moescope top`."""

import json
import sys
from typing import Annotated

import typer

from moescope_collector.cli.options import Last, Model, Until, collector, seconds, time_range
from moescope_collector.errors import UserError

commands = typer.Typer()

Values = Annotated[list[str] | None, typer.Option(help="Repeat it for several. By default, all.")]


@commands.command()
def top(
    view: Annotated[
        str | None, typer.Argument(help="One of the page's views, such as hot or gpus. [default: overview]")
    ] = None,
    model: Model = None,
    replica: Values = None,
    phase: Values = None,
    layer: Values = None,
    tenant: Values = None,
    request: Annotated[str | None, typer.Option(help="A sampled request. By default, the latest.")] = None,
    last: Last = "15m",
    until: Until = None,
    once: Annotated[bool, typer.Option("--once", help="Print once and exit, as in a pipe.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every panel's rows once, as JSON.")] = False,
) -> None:
    """Watch the dashboards live in the terminal."""
    from moescope_collector.cli.top.snapshot import Question, take_snapshot

    period: dict[str, float] = {"last_s": seconds(last, "--last")}
    if until is not None:
        period["until"] = time_range(last, until)[1]
    filters = {"replica": replica, "phase": phase, "layer": layer, "tenant": tenant, "request": request}
    question = Question(view, model, period, {name: value for name, value in filters.items() if value})
    snapshot = take_snapshot(collector(), question)  # a first failure is more likely a mistake than an outage
    if as_json:
        print(json.dumps(snapshot.as_json()))
    else:
        from moescope_collector.cli.top.screen import print_once, watch

        if not once and sys.stdout.isatty() and sys.stdin.isatty():
            watch(question, snapshot)
            return
        print_once(snapshot)
    if failed := [panel["title"] for panel in snapshot.panels if "error" in panel]:
        raise UserError(f"These panels failed: {', '.join(failed)}.")
