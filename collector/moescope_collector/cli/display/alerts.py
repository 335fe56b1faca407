"""Alerts, present and backtested."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Group, RenderableType, group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

COLOURS = {"critical": "red", "warning": "yellow", "info": "blue"}


@group()
def alerts_table(episodes: list[dict[str, Any]], last: str, *, is_cut: bool) -> Iterator[RenderableType]:
    firing = [each for each in episodes if each["state"] == "firing"]
    if not firing:
        yield Text(
            "No alert is firing." if episodes else f"No alert is firing, and none has in the last {last}."
        )
    for each in firing:
        yield alert_text(each["labels"], each["annotations"], _state(each, each["fired_s"]))
        yield ""
    table = _table("State", "Rule", "Where", "Since (UTC)", "Ended", "Summary")
    for each in episodes[len(firing) :]:
        words = (each["annotations"]["summary"], each["annotations"].get("resolution"))
        times = (_time(each["starts_s"]), _time(each["ends_s"]))
        cells = (_state(each), each["rule"], _where(each["labels"]), *times, ". ".join(filter(None, words)))
        table.add_row(*map(Text, cells))
    if table.row_count:
        yield table
    if is_cut:
        yield Text("There may be more: see --limit.", "dim")


def alert_text(labels: dict[str, str], annotations: dict[str, str], state: str) -> RenderableType:
    title = f"{labels['alertname']} ({labels['severity']}, {state}) {_where(labels)}"
    links = (
        f"{name}: {annotations[key]}"
        for name, key in (("Dashboard", "dashboard_url"), ("Runbook", "runbook_url"))
    )
    return Group(
        Text(title, f"bold {COLOURS[labels['severity']]}"),
        Padding(
            Text(annotations.get("resolution") or annotations["description"]), (0, 0, 0, 2), expand=False
        ),
        *(Text(f"  {link}", "dim", no_wrap=True, overflow="ignore") for link in links),
    )


@group()
def backtest_table(
    model: str, judged: int, entries: list[dict[str, Any]], *, has_times: bool
) -> Iterator[RenderableType]:
    count = len(entries)
    verdict = f"{count} alert{'s' * (count > 1)}" if count else "No alert"
    if judged or count:
        yield Text(f"{verdict} would have fired for {model}, in {judged:,} judged windows.", "bold")
    else:
        yield Text(f"There is too little routing of {model} to say what would have fired.", "bold")
    table = _table("Window", *["Time (UTC)"] * has_times, "Rule", "Until", "Summary")
    for each in entries:
        rule = f"{each['rule']} ({each['phase']})" if "phase" in each else each["rule"]
        words = (each["summary"], each["resolution"], "(silenced)" * each["is_muted"])
        until = "the end" if each["resolved_window"] is None else str(each["resolved_window"])
        times = [_time(each["time_s"])] if has_times else []
        table.add_row(*map(Text, (str(each["window"]), *times, rule, until, ". ".join(filter(None, words)))))
    if count:
        yield table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading in ("State", "Rule"))
    return table


def _state(episode: dict[str, Any], since_s: int | None = None) -> str:
    since = f" since {_time(since_s)} UTC" if since_s else ""
    return f"{episode['state']}{since}" + ", silenced" * bool(episode["is_muted"])


def _where(labels: dict[str, str]) -> str:
    return " ".join(filter(None, (labels.get("model"), labels.get("phase"))))


def _time(time_s: float | None) -> str:
    return "" if time_s is None else datetime.fromtimestamp(time_s, UTC).strftime("%m-%d %H:%M:%S")
