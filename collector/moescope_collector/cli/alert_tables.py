"""Alerts, for the terminal. Their words go in as `Text`, never as markup."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from moescope_collector.cli.backtest import Result

COLOURS = {"critical": "red", "warning": "yellow", "info": "blue"}


def print_alerts(episodes: list[dict[str, Any]], last: str, *, is_cut: bool) -> None:
    console = Console()
    firing = [each for each in episodes if each["state"] == "firing"]
    if not firing:
        console.print(
            "No alert is firing." if episodes else f"No alert is firing, and none has in the last {last}."
        )
    for each in firing:
        console.print(
            alert_text(each["labels"], each["annotations"], _state(each, each["fired_s"])), "", crop=False
        )
    table = _table("State", "Rule", "Where", "Since (UTC)", "Ended", "Summary")
    for each in episodes[len(firing) :]:
        words = (each["annotations"]["summary"], each["annotations"].get("resolution"))
        times = (_time(each["starts_s"]), _time(each["ends_s"]))
        cells = (_state(each), each["rule"], _where(each["labels"]), *times, ". ".join(filter(None, words)))
        table.add_row(*map(Text, cells))
    if table.row_count:
        console.print(table)
    if is_cut:
        console.print("There may be more: see --limit.", style="dim")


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


def print_backtest(result: "Result") -> None:
    console, count = Console(), len(result.entries)
    verdict = f"{count} alert{'s' * (count > 1)}" if count else "No alert"
    console.print(
        Text(f"{verdict} would have fired for {result.model}, in {result.judged:,} judged windows.", "bold")
    )
    table = _table("Window", *["Time (UTC)"] * result.has_times, "Rule", "Until", "Summary")
    for each in result.entries:
        rule = f"{each['rule']} ({each['phase']})" if "phase" in each else each["rule"]
        words = (each["summary"], each["resolution"], "(silenced)" * each["is_muted"])
        until = "the end" if each["resolved_window"] is None else str(each["resolved_window"])
        times = [_time(each["time_s"])] if result.has_times else []
        table.add_row(*map(Text, (str(each["window"]), *times, rule, until, ". ".join(filter(None, words)))))
    if count:
        console.print(table)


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
