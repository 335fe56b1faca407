"""The commands that run a collector."""

import json
import signal
from pathlib import Path

import click

from moescope_collector.cli import flags
from moescope_collector.cli.signals import on_stop
from moescope_collector.cli.sources import Target
from moescope_collector.durations import seconds
from moescope_collector.errors import UserError
from moescope_schema.addresses import DEFAULT_GRPC_PORT, DEFAULT_HOST, DEFAULT_PORT

DEMO_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

_port = click.option(
    "--port",
    type=int,
    metavar="N",
    help=f"The collector's port; 0 takes any free one. [default: {DEFAULT_PORT}]",
)


@click.command()
@click.option(
    "--host", metavar="ADDRESS", help=f"Any address but loopback needs tokens. [default: {DEFAULT_HOST}]"
)
@_port
@click.option(
    "--grpc-port",
    type=int,
    metavar="N",
    help=f"For OTLP over gRPC. [default: {DEFAULT_GRPC_PORT}; none with another --port]",
)
@flags.SHARED["config"]
@flags.as_json
def serve(config: Path | None, as_json: bool, **options: object) -> None:
    """Run the collector and its page."""
    _prepare_to_serve()
    try:
        from moescope_collector.settings import load_settings

        settings = load_settings(config, **options)
        if settings.grpc_port is None and settings.port == DEFAULT_PORT:  # a second one must not take it
            settings.grpc_port = DEFAULT_GRPC_PORT
        from moescope_collector.api.server import running_collector

        with running_collector(settings) as (url, grpc_url):
            if as_json:
                print(json.dumps({"url": url, "grpc_url": grpc_url, "data": str(settings.data)}))
            else:
                grpc = f"and {grpc_url}" if grpc_url else "with no --grpc-port"
                print(f"moescope is at {url} {grpc} (data folder: {settings.data}). Ctrl-C stops it.")
            while True:
                signal.pause()
    except KeyboardInterrupt:
        if not as_json:
            print("Stopped.")


@click.command()
@click.option("--model", metavar="NAME", help=f"Any transformers MoE. [default: {DEMO_MODEL}]")
@click.option("--tiny", is_flag=True, help="Use a small random model: no download.")
@click.option(
    "--duration",
    metavar="LENGTH",
    help="Stop after this much traffic, such as 60 or 5m. [default: at Ctrl-C]",
)
@_port
@flags.target
def demo(target: Target, model: str | None, tiny: bool, duration: str | None, port: int | None) -> None:
    """Run a model on prose, then code, and watch its routing."""
    from moescope_collector.cli.demo.run import run_demo

    if tiny and model:
        raise UserError("Give --tiny or --model, not both.")
    duration_s = None if duration is None else seconds(duration, "--duration")
    _prepare_to_serve()
    run_demo(target, None if tiny else model or DEMO_MODEL, duration_s, port)


def _prepare_to_serve() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for library in ("clickhouse_connect", "urllib3"):  # they log what they then raise
        logging.getLogger(library).setLevel(logging.ERROR)
    on_stop()
