"""An alert's description and links, from the facts behind it. All of it is plain text."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from moescope_collector.alerts.alert import Alert
from moescope_collector.alerts.settings import SEVERITIES, AlertSettings
from moescope_collector.analysis.rules.finding import Finding

RUNBOOKS_PATH = "/runbooks"
MOVES_SHOWN = 5
AROUND_S = 1800  # the dashboard shows this much on either side of the alert's start
VIEWS = {
    "RoutingDrift": "drift",
    "RouterCollapse": "drift",
    "HotExpert": "hot",
    "ExpertWentCold": "hot",
    "TokenDrops": "hot",
    "GpuImbalance": "gpus",
    "SlowRank": "gpus",
    "TelemetryBroken": "health",
    "StoreDown": "health",
}


def explained(
    alert: Alert, finding: Finding, facts: dict[str, Any], url: str, settings: AlertSettings
) -> Alert:
    moves = {"moves": [move._asdict() for move in finding.moves]} if finding.moves else {}
    details = alert.details | moves | facts
    lines = [f"{finding.summary.rstrip('.')}.", *_lines(details)]
    words = {"description": "\n".join(lines), **_links(alert, url, settings)}
    return replace(alert, annotations=alert.annotations | words, details=details)


def _lines(details: dict[str, Any]) -> Iterator[str]:
    if moves := details.get("moves"):
        yield f"Moved most: {'; '.join(map(_move, moves[:MOVES_SHOWN]))}."
    sample = f" (from 1 rank in {details['one_rank_in']})" if "one_rank_in" in details else ""
    if tenants := details.get("tenants"):
        yield f"Tenants{sample}: {'; '.join(map(_tenant, tenants))}."
    if requests := details.get("requests"):
        yield f"Sampled requests{sample}: {', '.join(map(_request, requests))}."
    if balance := details.get("balance"):
        yield f"GPU balance: {balance['before']:.2f} before, {balance['now']:.2f} now."
    if changes := details.get("changes"):
        yield f"Just before: {'; '.join(map(_change, changes))}."


def _move(move: dict[str, Any]) -> str:
    expert = move.get("name") or f"layer {move['layer']} expert {move['expert']}"
    return f"{expert} from {move['before']:.2%} to {move['now']:.2%}"


def _tenant(tenant: dict[str, Any]) -> str:
    shares = (
        f"{tenant['share_of_change']:.0%} of the change, with {tenant['share_of_traffic']:.0%} of the traffic"
    )
    return f"{tenant['tenant'] or 'traffic with no tenant'} explains {shares}"


def _request(request: dict[str, Any]) -> str:
    return str(request["request_id"]) + f" ({request['tenant']})" * bool(request["tenant"])


def _change(change: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(change["time_s"], UTC).strftime("%H:%M:%S UTC")
    if change["kind"] == "deploy":
        return f"revision {change['name'] or '(unnamed)'} was deployed at {when}"
    return f"the placement changed at {when}" + f" on replica {change['name']}" * bool(change["name"])


def _links(alert: Alert, url: str, settings: AlertSettings) -> dict[str, str]:
    rule = alert.labels["alertname"]
    query = {"view": VIEWS.get(rule, "overview")}
    query |= {key: alert.labels[key] for key in ("model", "phase", "replica", "layer") if key in alert.labels}
    query |= {"since": str(alert.starts_s - AROUND_S), "until": str(alert.starts_s + AROUND_S)}
    own = next((each.runbook_url for each in settings.sql_rules if each.name == rule), None)
    section = rule.lower() if rule in SEVERITIES else "your-own-rules"
    return {
        "dashboard_url": f"{url}/?{urlencode(query)}",
        "runbook_url": own or f"{url}{RUNBOOKS_PATH}#{section}",
    }
