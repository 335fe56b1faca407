"""The commands. tests/cli/test_family.py holds each of them to the rules in docs/commands.md."""

import click

from moescope_collector.cli.commands import (
    alerts,
    backtest,
    compare,
    grafana,
    hot,
    imports,
    plan,
    service,
    sql,
    tiers,
    top,
    trial_alert,
)
from moescope_collector.errors import UserError

SECTIONS: dict[str, list[click.Command]] = {
    "Run": [service.serve, service.demo],
    "Look": [hot.hot, top.top, sql.sql, compare.compare],
    "Alert": [alerts.alerts, backtest.backtest, trial_alert.send_test_alert],
    "Place experts": [plan.plan, plan.sweep, tiers.tiers],
    "Connect": [imports.import_file, grafana.grafana],
}


class _Sections(click.Group):
    def format_commands(self, _: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(200)) for each in commands])


@click.group(
    cls=_Sections,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    epilog="To see it work, run `moescope demo --tiny`. Each command has its own --help.",
)
@click.version_option(package_name="moescope", message="moescope %(version)s")
def app() -> None:
    """Routing telemetry for Mixture-of-Experts serving."""


def invoke(arguments: list[str]) -> int:
    """The exit status. A wrong value is a UserError, whether Click or the command finds it."""
    try:
        return app.main(arguments, "moescope", standalone_mode=False) or 0
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.UsageError as error:
        if type(error) is click.BadParameter:
            raise UserError(error.format_message()) from None
        error.show()
        return error.exit_code
