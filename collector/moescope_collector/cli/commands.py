"""The commands and their options."""

import gc
import json
import logging
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moescope_collector.cli.signals import on_stop
from moescope_collector.errors import UserError
from moescope_schema.addresses import DEFAULT_GRPC_PORT, DEFAULT_HOST, DEFAULT_PORT

if TYPE_CHECKING:
    from moescope_collector.cli.client import CollectorClient

DEMO_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TABLE = "PrettyCompactNoEscapes"
SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}

Port = Annotated[
    int | None, typer.Option(help=f"The collector's port; 0 takes any free one. [default: {DEFAULT_PORT}]")
]

app = typer.Typer(
    help="Routing telemetry for Mixture-of-Experts serving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help=f"Any address but loopback needs tokens. [default: {DEFAULT_HOST}]")
    ] = None,
    port: Port = None,
    grpc_port: Annotated[
        int | None,
        typer.Option(help=f"For OTLP over gRPC. [default: {DEFAULT_GRPC_PORT}; none with another --port]"),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in TOML. [default: MOESCOPE_CONFIG]")
    ] = None,
) -> None:
    """Run the collector and its page."""
    from moescope_collector.settings import load_settings

    settings = load_settings(config, host=host, port=port, grpc_port=grpc_port)
    if settings.grpc_port is None and settings.port == DEFAULT_PORT:  # a second collector must not take it
        settings.grpc_port = DEFAULT_GRPC_PORT
    _prepare_to_serve()
    try:
        from moescope_collector.api.server import running_collector

        with running_collector(settings) as (url, grpc_url):
            grpc = f"and {grpc_url}" if grpc_url else "with no --grpc-port"
            print(f"moescope is at {url} {grpc} (data folder: {settings.data}). Ctrl-C stops it.", flush=True)
            while True:
                signal.pause()
    except KeyboardInterrupt:
        print("Stopped.")


@app.command()
def sql(
    statement: Annotated[str, typer.Argument(help="A read-only ClickHouse query.")],
    output_format: Annotated[
        str,
        typer.Option("--format", help="A ClickHouse output format, such as JSONEachRow or CSVWithNames."),
    ] = TABLE,
) -> None:
    """Query the stored routing, as in: SELECT * FROM moe_expert_trace."""
    output = _collector().sql(statement, output_format)
    sys.stdout.buffer.write(output)
    if not output and output_format == TABLE:
        print("No rows.", file=sys.stderr)


@app.command()
def hot(
    model: Annotated[str | None, typer.Option(help="By default, the one that was active last.")] = None,
    revision: Annotated[str | None, typer.Option(help="By default, the model's newest.")] = None,
    last: Annotated[str, typer.Option(help="How far to look back, such as 90s, 15m or 2d.")] = "1h",
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the hottest (layer, expert) pairs."""
    report = _collector().routing(model, _seconds(last, "--last"), limit, revision)
    if as_json:
        print(json.dumps(report))
        return
    from rich.console import Console

    from moescope_collector.cli.hot_table import hot_table

    Console().print(hot_table(report, f"in the last {last}"))


@app.command()
def demo(
    model: Annotated[str | None, typer.Option(help=f"Any transformers MoE. [default: {DEMO_MODEL}]")] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Use a small random model: no download.")] = False,
    duration: Annotated[
        str | None, typer.Option(help="Stop after this much traffic, such as 60 or 5m. [default: at Ctrl-C]")
    ] = None,
    port: Port = None,
) -> None:
    """Run a real model over prose and then code, and watch its routing."""
    from moescope_collector.cli.demo import run_demo

    if tiny and model:
        raise UserError("Give --tiny or --model, not both.")
    duration_s = None if duration is None else _seconds(duration, "--duration")
    _prepare_to_serve()
    run_demo(None if tiny else model or DEMO_MODEL, duration_s, port)


def _collector() -> "CollectorClient":
    from moescope_collector.cli.client import CollectorClient
    from moescope_collector.settings import load_settings

    return CollectorClient.find(load_settings())


def _seconds(text: str, option: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd]?)", text.strip().lower())
    if not match or not float(match[1]):
        raise UserError(f"{option} must be a length of time such as 90s, 15m, 1h or 2d, not {text!r}.")
    return float(match[1]) * SECONDS_IN[match[2]]


def _prepare_to_serve() -> None:
    gc.set_threshold(50_000)  # at the default, looking for cycles takes a fifth of the time for a request
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for library in ("clickhouse_connect", "urllib3"):  # they log what they then raise
        logging.getLogger(library).setLevel(logging.ERROR)
    on_stop()
