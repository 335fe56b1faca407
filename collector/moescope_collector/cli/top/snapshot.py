"""One view's rows at one moment. The catalogue is the collector's, so it fits the collector's queries."""

from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

from moescope_collector.cli.sources import Target
from moescope_collector.errors import UserError

AT_ONCE = 3
PANEL_KEYS = ("id", "title", "explanation", "kind", "unit", "rows", "x", "error")

Json = dict[str, Any]


@dataclass(frozen=True)
class Question:
    target: Target
    view: str | None
    model: str | None
    period: Mapping[str, float | None]
    filters: Mapping[str, str | list[str]]


@dataclass(frozen=True)
class Snapshot:
    views: list[Json]
    view: Json
    scope: Json
    filters: Mapping[str, str | list[str]]
    panels: list[Json]  # each as the catalogue describes it, with its `rows` or an `error`

    def as_json(self) -> Json:
        scope = {key: self.scope[key] for key in ("model", "since", "until")}
        panels = [{key: panel[key] for key in PANEL_KEYS if key in panel} for panel in self.panels]
        return {"view": self.view["id"], **scope, "filters": self.filters, "panels": panels}


def take_snapshot(question: Question) -> Snapshot:
    client = question.target.client()  # each time, since the collector may come back on another port
    views = client.record("/api/catalogue", "dashboards")["dashboards"]
    view = next((each for each in views if question.view in (None, each["id"])), None)
    if view is None:
        names = ", ".join(each["id"] for each in views)
        raise UserError(f"There is no view named {question.view!r}. There are: {names}.")
    asked = {"model": question.model or "", **question.filters}
    scope = client.record("/api/scope", "stored", **asked, **question.period)
    asked |= {"model": scope["model"] or "", "since": scope["since"], "until": scope["until"]}

    def with_rows(panel: Json) -> Json:
        try:
            return panel | client.record(f"/api/panels/{view['id']}/{panel['id']}", "rows", **asked)
        except UserError as error:
            return panel | {"error": str(error)}

    with ThreadPool(AT_ONCE) as pool:  # unlike an executor, it lets the user quit while the collector hangs
        return Snapshot(views, view, scope, question.filters, pool.map(with_rows, view["panels"], 1))
