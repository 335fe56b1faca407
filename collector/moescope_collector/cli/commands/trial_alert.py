"""`moescope test-alert`."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from moescope_collector.cli import flags
from moescope_collector.cli.signals import on_stop
from moescope_collector.durations import seconds
from moescope_collector.errors import UserError

if TYPE_CHECKING:
    from moescope_collector.alerts.alert import Severity
    from moescope_collector.notify.settings import Receiver
    from moescope_collector.notify.trial import Result

MAX_HOLD_S = 600


@click.command("test-alert")
@click.option("--receiver", multiple=True, metavar="NAME", help="Repeat it for several. By default, all.")
@click.option(
    "--severity",
    type=click.Choice(["critical", "warning", "info"]),
    default="warning",
    help="Of the test alert.",
)
@click.option(
    "--hold", metavar="LENGTH", help="Keep it firing for a while, such as 1m. [default: resolve at once]"
)
@flags.SHARED["config"]
@flags.as_json
def send_test_alert(
    receiver: tuple[str, ...], severity: "Severity", hold: str | None, config: Path | None, as_json: bool
) -> None:
    """Send the receivers a test alert, and say what each answered. It is then resolved."""
    from moescope_collector.cli.client import CollectorClient
    from moescope_collector.notify.receivers import receivers_in
    from moescope_collector.notify.trial import ended, send_to_all, trial_alert
    from moescope_collector.settings import load_settings
    from moescope_schema.addresses import redacted

    if (hold_s := seconds(hold, "--hold") if hold else 0) > MAX_HOLD_S:
        raise UserError("--hold must be at most 10m.")
    settings = load_settings(config)
    chosen = _chosen(receivers_in(settings.notify, settings.data), receiver)
    url = settings.alerts.external_url or redacted(CollectorClient.find(config=config).url)
    alert, results = trial_alert(severity, url), []

    def report(result: "Result") -> None:
        results.append(result)
        if not as_json:
            outcome = "ok" if result.answer.verdict == "accepted" else "FAILED"
            name = result.receiver.name.ljust(max(len(each.name) for each in chosen))
            print(f"{name}  {result.kind:8}  {outcome:6}  {result.answer.text}")

    on_stop()
    missed = set()
    with suppress(KeyboardInterrupt):  # the test alert must not be left firing
        for result in send_to_all(chosen, alert, url):
            report(result)
            if result.answer.verdict in ("retry", "refused"):
                missed.add(result.receiver.name)
        if hold_s and len(missed) < len(chosen):
            print(f"Resolving in {hold}, or at Ctrl-C.", file=sys.stderr)
            time.sleep(hold_s)
    for result in send_to_all([each for each in chosen if each.name not in missed], ended(alert), url):
        report(result)
    if as_json:
        print(json.dumps(list(map(_as_json, results)), indent=2))
    if failed := dict.fromkeys(each.receiver.name for each in results if each.answer.verdict != "accepted"):
        raise UserError(f"The test failed for {', '.join(failed)}.")


def _chosen(receivers: list["Receiver"], names: tuple[str, ...]) -> list["Receiver"]:
    if not receivers:
        raise UserError(
            "There is no receiver. Set MOESCOPE_WEBHOOK_URL, or add [[notify.receivers]] to a config file "
            "and give it with --config."
        )
    known = [each.name for each in receivers]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"There is no receiver named {unknown[0]!r}. These are: {', '.join(known)}.")
    return [each for each in receivers if each.name in (names or known)]


def _as_json(result: "Result") -> dict[str, Any]:
    return {
        "receiver": result.receiver.name,
        "type": result.receiver.type,
        "kind": result.kind,
        "ok": result.answer.verdict == "accepted",
        "status": result.answer.status,
        "answer": result.answer.text,
    }
