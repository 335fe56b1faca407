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
from moescope_collector.cli.demo.webhook import showing_webhook
from moescope_collector.cli.display.hot import hot_table
from moescope_collector.cli.signals import on_stop
from moescope_collector.cli.sources import Target
from moescope_collector.errors import MissingExtraError, UserError
from moescope_collector.notify.settings import NotifySettings
from moescope_collector.settings import load_settings
from moescope_schema.addresses import DEFAULT_HOST, redacted

HOT_EXPERTS_SHOWN = 8
SHORTEST_FOR_ALERT_S = 200  # half of it is prose, on which the rules warm up
ENGINE = [sys.executable, "-P", "-m", "moescope_hooks.demo"]  # -P: import nothing from the current folder


def run_demo(target: Target, model: str | None, duration_s: float | None, port: int | None) -> None:
    """With no model, the engine makes a tiny random one."""
    for module in ("torch", "transformers", "accelerate"):
        if find_spec(module) is None:
            raise MissingExtraError("demo", module)
    console = Console(markup=False, highlight=False)
    with suppress(KeyboardInterrupt), _collector(target, port, console) as (collector, webhook_url):
        page = f"{redacted(collector.url)}/?last_s=300"
        console.print(f"The live page is at {page}  (Ctrl-C stops the demo)", style="bold", soft_wrap=True)
        console.print(_about_alerts(webhook_url, duration_s))
        with _engine(collector, model, duration_s) as events:
            _Display(console, collector).follow(events)
        if webhook_url:
            console.print("Done. `moescope serve` brings back the page and SQL, with all that was recorded.")


def _about_alerts(webhook_url: str | None, duration_s: float | None) -> str:
    if duration_s is not None and duration_s < SHORTEST_FOR_ALERT_S:
        return f"The rules must warm up, so an alert needs a --duration of {SHORTEST_FOR_ALERT_S} or more."
    where = "that collector's receivers, and `moescope alerts` lists it"
    where = f"a webhook of the demo's own, at {webhook_url}" if webhook_url else where
    return f"The alert rules warm up on prose. When it turns to code, a drift alert goes to {where}."


@contextmanager
def _collector(
    target: Target, port: int | None, console: Console
) -> Iterator[tuple[CollectorClient, str | None]]:
    """The collector that is already set up, or else a new one and its webhook."""
    settings = load_settings(target.config, host=DEFAULT_HOST, port=port)
    if not (existing := target.client()).is_guess:
        existing.check()
        yield existing, None
        return
    with showing_webhook(console) as url:
        # In place of the config file's receivers, so that a demo pages nobody.
        receivers = [{"name": "demo", "type": "webhook", "url": url}]
        settings.notify = NotifySettings.model_validate({"receivers": receivers, "group_interval": "5s"})
        with running_collector(settings):
            yield target.client(), url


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
                    asked = {"model": model, "last_s": time.time() - since, "limit": HOT_EXPERTS_SHOWN}
                    report = self._collector.record("/api/routing", "hot", **asked)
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
