"""`moescope import`."""

import json
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moescope_collector.cli.options import AsJson
from moescope_collector.cli.signals import on_stop
from moescope_collector.cli.sources import FORMATS, Experts
from moescope_collector.errors import UserError
from moescope_schema.addresses import DEFAULT_HOST, DEFAULT_PORT

if TYPE_CHECKING:
    from moescope_collector.cli.client import CollectorClient
    from moescope_collector.settings import Settings

commands = typer.Typer()


@commands.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help=f"{FORMATS}.", show_default=False)],
    model: Annotated[
        str | None,
        typer.Option(help="The name to store it under, or one of the file's models to take alone."),
    ] = None,
    revision: Annotated[str | None, typer.Option(help="For a file that names none.")] = None,
    phase: Annotated[str | None, typer.Option(help="prefill or decode, for a file that names none.")] = None,
    experts: Experts = None,
    shift: Annotated[bool, typer.Option("--shift", help="Move its times, so that it ends now.")] = False,
    serve: Annotated[
        bool | None,
        typer.Option(help="With no collector running, stay on to show the page. [default: in a terminal]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store a file's routing, to see it on the page and query it. Importing twice counts once."""
    from moescope_collector.cli.import_report import import_report, print_report
    from moescope_collector.cli.importing import prepare, send
    from moescope_collector.files.checks import checked_label
    from moescope_collector.files.windows import Naming
    from moescope_collector.settings import load_settings

    for option, label in (("--model", model), ("--revision", revision), ("--phase", phase)):
        checked_label(option, label or "")
    settings = load_settings()
    batches, notes = prepare(file, experts, Naming(model or None, revision, phase, shift))
    with ExitStack() as stack:
        client = _running(settings)
        is_ours = client is None
        stays = is_ours and (sys.stdout.isatty() and not as_json if serve is None else serve)
        client = client or _started(stack, settings, stays)
        claims = send(client, batches)
        url = client.url if stays or not is_ours else _usual_url(settings)
        report = import_report(batches, claims, notes, url, is_running=stays or not is_ours)
        if as_json:
            print(json.dumps(report), flush=True)
        else:
            print_report(report, file, experts, stays)
        del batches
        with suppress(KeyboardInterrupt):
            while stays:
                signal.pause()


def _running(settings: "Settings") -> "CollectorClient | None":
    """The collector that the other commands would use. One that was named has to be there."""
    from moescope_collector.cli.client import CollectorClient

    client = CollectorClient.find(settings)
    try:
        client.check()
    except UserError:
        if settings.url:
            raise
        return None
    return client


def _started(stack: ExitStack, settings: "Settings", stays: bool) -> "CollectorClient":
    """A collector on the data folder, for as long as this command runs."""
    from moescope_collector.api.server import running_collector
    from moescope_collector.cli.client import CollectorClient

    on_stop()
    unseen = {} if stays else {"host": DEFAULT_HOST, "port": 0, "grpc_port": None}
    stack.enter_context(running_collector(settings.model_copy(update=unseen)))
    return CollectorClient.find(settings)


def _usual_url(settings: "Settings") -> str:
    """Where `moescope serve` will be."""
    host = DEFAULT_HOST if settings.host in ("0.0.0.0", "::") else settings.host
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port or DEFAULT_PORT}"
