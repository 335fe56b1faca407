"""The commands, a module for each area."""

import typer

from moescope_collector.cli.commands import (
    alerts,
    compare,
    grafana,
    hot,
    imports,
    notify,
    plan,
    service,
    sql,
    tiers,
    top,
)

app = typer.Typer(
    help="Routing telemetry for Mixture-of-Experts serving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for area in (service, hot, top, sql, compare, alerts, notify, imports, plan, tiers, grafana):
    app.add_typer(area.commands)
