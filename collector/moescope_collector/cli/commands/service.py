"""The commands that run a collector."""

import gc
import logging
import signal
from typing import Annotated

import typer

from moescope_collector.cli.options import Config, seconds
from moescope_collector.cli.signals import on_stop
from moescope_collector.errors import UserError
from moescope_schema.addresses import DEFAULT_GRPC_PORT, DEFAULT_HOST, DEFAULT_PORT

DEMO_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

Port = Annotated[
    int | None, typer.Option(help=f"The collector's port; 0 takes any free one. [default: {DEFAULT_PORT}]")
]

commands = typer.Typer()


@commands.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help=f"Any address but loopback needs tokens. [default: {DEFAULT_HOST}]")
    ] = None,
    port: Port = None,
    grpc_port: Annotated[
        int | None,
        typer.Option(help=f"For OTLP over gRPC. [default: {DEFAULT_GRPC_PORT}; none with another --port]"),
    ] = None,
    config: Config = None,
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


@commands.command()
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
    duration_s = None if duration is None else seconds(duration, "--duration")
    _prepare_to_serve()
    run_demo(None if tiny else model or DEMO_MODEL, duration_s, port)


def _prepare_to_serve() -> None:
    gc.set_threshold(50_000)  # at the default, looking for cycles takes a fifth of the time for a request
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for library in ("clickhouse_connect", "urllib3"):  # they log what they then raise
        logging.getLogger(library).setLevel(logging.ERROR)
    on_stop()
