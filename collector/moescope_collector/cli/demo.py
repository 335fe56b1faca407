"""`moescope demo`: a collector in this process, and an engine in another, as in production.

The engine is `moescope_hooks.demo`. It reports in JSON lines, and stops when its standard input closes,
so it ends even if this process is killed.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from moescope_collector.api.server import running_collector
from moescope_collector.cli.client import CollectorClient
from moescope_collector.cli.hot_table import hot_table
from moescope_collector.cli.signals import on_stop
from moescope_collector.data_folder import DataFolder
from moescope_collector.errors import MissingExtraError, UserError
from moescope_collector.settings import Settings, load_settings
from moescope_schema.addresses import DEFAULT_HOST, redacted

HOT_EXPERTS_SHOWN = 8
ENGINE = [sys.executable, "-P", "-m", "moescope_hooks.demo"]  # -P: import nothing from the current folder


def run_demo(model: str | None, duration_s: float | None, port: int | None) -> None:
    """With no model, the engine makes a tiny random one."""
    for module in ("torch", "transformers", "accelerate"):
        if find_spec(module) is None:
            raise MissingExtraError("demo", module)
    console = Console(markup=False, highlight=False)
    settings = load_settings(host=DEFAULT_HOST, port=port)
    with suppress(KeyboardInterrupt), _collector(settings) as (collector, is_ours):
        console.print(
            f"The live page is at {redacted(collector.url)}/  (Ctrl-C stops the demo)", style="bold"
        )
        with _engine(collector, model, duration_s) as events:
            _Display(console, collector).follow(events)
        if is_ours:
            console.print("Done. `moescope serve` brings back the page and SQL, with all that was recorded.")


@contextmanager
def _collector(settings: Settings) -> Iterator[tuple[CollectorClient, bool]]:
    """The collector that is already set up, or else a new one; and whether it is new."""
    if settings.url or DataFolder(settings.data).collector_url():
        existing = CollectorClient.find(settings)
        existing.check()
        yield existing, False
        return
    with running_collector(settings):
        yield CollectorClient.find(settings), True


@contextmanager
def _engine(
    collector: CollectorClient, model: str | None, duration_s: float | None
) -> Iterator[Iterator[dict[str, Any]]]:
    engine = subprocess.Popen(
        [*ENGINE, json.dumps({"model": model, "duration_s": duration_s})],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"MOESCOPE_URL": collector.url, "MOESCOPE_TOKEN": collector.token or ""},
        start_new_session=True,  # Ctrl-C comes to us alone
    )
    assert engine.stdin
    assert engine.stdout
    stdin = engine.stdin

    def stop(*_: object) -> None:
        """The first request lets the engine deliver its last window. A second one does not wait."""
        if stdin.closed:
            engine.kill()
        stdin.close()

    on_stop(stop)
    try:
        yield (json.loads(line) for line in engine.stdout)
        if engine.wait() and not stdin.closed:
            raise UserError(f"The demo's engine ended with status {engine.returncode}.")
    finally:
        stdin.close()
        engine.wait()


class _Display:
    def __init__(self, console: Console, collector: CollectorClient) -> None:
        self._console = console
        self._collector = collector

    def follow(self, events: Iterator[dict[str, Any]]) -> None:
        for event in events:
            match event:
                case {"error": message}:
                    raise UserError(message)
                case {"say": message}:
                    self._console.print(message)
                case {"traffic": kind, "model": model, "seconds": seconds, "since": since}:
                    self._follow_traffic(kind, seconds, events)
                    report = self._collector.routing(model, time.time() - since, HOT_EXPERTS_SHOWN)
                    self._console.print("", hot_table(report, f"on {kind}"), "")

    def _follow_traffic(self, kind: str, seconds: float, events: Iterator[dict[str, Any]]) -> None:
        self._console.print(f"Sending {kind} for {seconds:g} s")
        columns = (SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        with Progress(*columns, console=self._console, transient=True) as progress:
            task = progress.add_task("", total=seconds)
            for event in events:
                if "requests" not in event:
                    return
                done = f"{event['requests']:,} requests, {event['tokens']:,} tokens"
                progress.update(task, completed=event["elapsed_s"], description=done)
                if not self._console.is_terminal:
                    self._console.print(f"  {event['elapsed_s']:4.0f} s  {done}")
