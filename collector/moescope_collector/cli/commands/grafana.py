"""`moescope grafana push`."""

import json
from typing import Annotated

import typer

from moescope_collector.cli.options import AsJson
from moescope_collector.errors import MissingExtraError

commands = typer.Typer()
grafana = typer.Typer(help="Set up an existing Grafana.", no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(grafana, name="grafana")


@grafana.command()
def push(
    url: Annotated[
        str, typer.Option(envvar="GRAFANA_URL", help="Grafana's address.")
    ] = "http://127.0.0.1:3000",
    clickhouse: Annotated[
        str | None,
        typer.Option(
            envvar="GRAFANA_CLICKHOUSE_URL",
            help="ClickHouse as Grafana reaches it, with a read-only user, such as "
            "clickhouse://grafana@host:9000/moescope. Only the first push needs it.",
        ),
    ] = None,
    folder: Annotated[str, typer.Option(metavar="UID", help="Created if it is missing.")] = "moescope",
    org: Annotated[
        int | None, typer.Option(metavar="ID", min=1, help="By default, that of the token or user.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Install or update the data source and the dashboards.

    It logs in with GRAFANA_TOKEN, or GRAFANA_USER and GRAFANA_PASSWORD. The ClickHouse user's password is
    GRAFANA_CLICKHOUSE_PASSWORD. With _FILE after its name, each of these names a file that holds the value.
    """
    try:
        from moescope_collector.grafana.client import Grafana
        from moescope_collector.grafana.push import install
    except ModuleNotFoundError as error:
        raise MissingExtraError("grafana", error.name) from None

    steps = []
    for step in install(Grafana(url, org), clickhouse, folder):
        steps.append(step._asdict())
        if not as_json:
            print(f"{step.action.capitalize()} {step.kind} {step.name}: {step.url}", flush=True)
    if as_json:
        print(json.dumps(steps, indent=2))
