"""`moescope grafana push`."""

import json

import click

from moescope_collector.cli import flags


@click.group()
def grafana() -> None:
    """Install the dashboards in an existing Grafana."""


@grafana.command()
@click.option(
    "--url",
    metavar="URL",
    envvar="GRAFANA_URL",
    show_envvar=True,
    default="http://127.0.0.1:3000",
    help="Grafana's address.",
)
@click.option(
    "--clickhouse",
    metavar="URL",
    envvar="GRAFANA_CLICKHOUSE_URL",
    show_envvar=True,
    help="ClickHouse as Grafana reaches it, with a read-only user, such as "
    "clickhouse://grafana@host:9000/moescope. Only the first push needs it.",
)
@click.option("--folder", metavar="UID", default="moescope", help="Created if it is missing.")
@click.option("--org", metavar="ID", type=flags.COUNT, help="By default, that of the token or user.")
@flags.as_json
def push(url: str, clickhouse: str | None, folder: str, org: int | None, as_json: bool) -> None:
    """Install or update the data source and the dashboards.

    It logs in with GRAFANA_TOKEN, or GRAFANA_USER and GRAFANA_PASSWORD. The ClickHouse user's password is
    GRAFANA_CLICKHOUSE_PASSWORD. With _FILE after its name, each of these names a file that holds the value.
    """
    from moescope_collector.grafana.client import Grafana
    from moescope_collector.grafana.push import install

    steps = []
    for step in install(Grafana(url, org), clickhouse, folder):
        steps.append(step._asdict())
        if not as_json:
            print(f"{step.action.capitalize()} {step.kind} {step.name}: {step.url}")
    if as_json:
        print(json.dumps(steps, indent=2))
