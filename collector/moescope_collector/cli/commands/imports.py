"""`moescope import`."""

import json
import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from moescope_collector.cli import flags
from moescope_collector.cli.progress import progress
from moescope_collector.cli.signals import on_stop
from moescope_collector.cli.sources import Target
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.cli.client import CollectorClient


@click.command("import", epilog=f"FILE is {flags.FORMATS}.")
@click.argument("file", type=Path)
@click.option(
    "--model", metavar="NAME", help="The name to store it under, or one of the file's models to take alone."
)
@click.option("--revision", metavar="NAME", help="For a file that names none.")
@click.option("--phase", metavar="NAME", help="prefill or decode, for a file that names none.")
@flags.SHARED["experts"]
@click.option("--shift", is_flag=True, help="Move its times, so that it ends now.")
@click.option(
    "--serve/--no-serve",
    default=None,
    help="With no collector running, stay on to show the page. [default: in a terminal]",
)
@flags.target
@flags.as_json
def import_file(
    target: Target,
    file: Path,
    model: str | None,
    revision: str | None,
    phase: str | None,
    experts: int | None,
    shift: bool,
    serve: bool | None,
    as_json: bool,
) -> None:
    """Store a file's routing, to see it on the page and query it. Importing twice counts once."""
    from moescope_collector.cli.display.imports import import_report, print_report
    from moescope_collector.cli.importing import prepare, send
    from moescope_collector.files.checks import checked_label
    from moescope_collector.files.windows import Naming

    for option, label in (("--model", model), ("--revision", revision), ("--phase", phase)):
        checked_label(option, label or "")
    client = target.client()
    batches, notes = prepare(file, experts, Naming(model or None, revision, phase, shift))
    with ExitStack() as stack:
        url, was_running = client.url, _is_running(client)
        stays = not was_running and (os.isatty(1) and not as_json if serve is None else serve)
        if not was_running:
            with progress("Starting a collector"):
                url = _start(stack, target.config, stays)
            client = target.client()
        report = import_report(batches, send(client, batches), notes, url, is_running=was_running or stays)
        if as_json:
            print(json.dumps(report))
        else:
            print_report(report, file, experts, stays)
        del batches
        with suppress(KeyboardInterrupt):
            while stays:
                signal.pause()


def _is_running(client: "CollectorClient") -> bool:
    """A collector that was named has to be there."""
    try:
        client.check()
    except UserError:
        if client.is_named:
            raise
        return False
    return True


def _start(stack: ExitStack, config: Path | None, stays: bool) -> str:
    """Runs a collector for as long as this command. Returns where its page is, or will be with `serve`."""
    from moescope_collector.api.server import running_collector, url_for
    from moescope_collector.settings import load_settings
    from moescope_schema.addresses import DEFAULT_HOST, DEFAULT_PORT

    on_stop()
    settings = load_settings(config)
    unseen = {} if stays else {"host": DEFAULT_HOST, "port": 0, "grpc_port": None}
    url, _ = stack.enter_context(running_collector(settings.model_copy(update=unseen)))
    return url if stays else url_for("http", settings.host, settings.port or DEFAULT_PORT)
