"""Puts a view's panels side by side, as far as the terminal is wide."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from moescope_collector.cli.top.charts import Frame, chart
from moescope_collector.cli.top.snapshot import Json, Snapshot
from moescope_collector.cli.top.values import moment, plain, shown

STAT_WIDTH, CHART_WIDTH, GAP = 22, 56, 2


def heading(snapshot: Snapshot) -> Text:
    scope = snapshot.scope
    filters = [
        f"{name} {values if isinstance(values, str) else ', '.join(values)}"
        for name, values in snapshot.filters.items()
    ]
    return Text(" · ").join(
        [
            plain(scope["model"] or "No model", "bold"),
            *(plain(each, "cyan") for each in filters),
            Text.assemble(
                shown(scope["until"] - scope["since"], "seconds"), f" to {moment(scope['until'])} UTC"
            ),
        ]
    )


def body(snapshot: Snapshot, width: int) -> RenderableType:
    panels = [
        each for each in snapshot.panels if snapshot.scope["model"] or "model" not in each["parameters"]
    ]
    parts: list[RenderableType] = [*_notice(snapshot)]
    for row, places in _rows(panels, width):
        each_width = (width - GAP * (places - 1)) // places
        frame = Frame(each_width, snapshot.scope["since"], snapshot.scope["until"])
        grid = Table.grid()
        cells: list[RenderableType] = []
        for panel in row:
            if cells:
                grid.add_column(width=GAP)
                cells.append("")
            grid.add_column(width=each_width)
            cells.append(Group(_title(panel, snapshot), chart(panel, frame)))
        grid.add_row(*cells)
        parts += ["", grid]
    return Group(*parts)


def _rows(panels: list[Json], width: int) -> Iterator[tuple[list[Json], int]]:
    """The panels of each row, and how many places it has. Neighbours that need the same width share one."""

    def least_width(panel: Json) -> int:
        return STAT_WIDTH if panel["kind"] == "stat" else CHART_WIDTH if panel["width"] <= 12 else width

    for least, group in groupby(panels, least_width):
        alike = list(group)
        places = min(len(alike), max(1, (width + GAP) // (least + GAP)))
        for first in range(0, len(alike), places):
            row = alike[first : first + places]
            yield row, places if least == STAT_WIDTH else len(row)


def _title(panel: Json, snapshot: Snapshot) -> RenderableType:
    title = plain(panel["title"], "" if panel["kind"] == "stat" else "bold")
    if ignored := [name for name in panel["ignores"] if name in snapshot.filters]:
        title.append(plain(f" (not by {', '.join(ignored)})", "dim"))
    return title if panel["kind"] == "stat" else Rule(title, align="left", style="dim")


def _notice(snapshot: Snapshot) -> Iterator[Text]:
    scope = snapshot.scope
    model, stored = scope["model"], {each["model"]: each for each in scope["stored"]}
    if model is None:
        yield Text("No routing has arrived yet. Hook a model, or try `moescope demo`.", "yellow")
    elif model in scope["active"] or "model" not in snapshot.view["filters"]:
        return
    elif model in stored:
        end = moment(stored[model]["last"] + 60).replace(" ", "T")
        yield Text(f"This model has no data in this range. For its latest, add --until {end}", "yellow")
    else:
        others = f" These have: {', '.join(stored)}." if stored else ""
        yield plain(f"This model has sent no routing.{others}", "yellow")
