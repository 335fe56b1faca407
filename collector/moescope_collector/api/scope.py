"""What the page and `moescope top` look at: a range, a model and the other filters."""

import math
import time
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from moescope_collector.store.database import Database
from moescope_collector.store.panels import PanelReader
from moescope_dashboards.catalogue.filters import FILTERS
from moescope_schema.imports import LAST_SECOND
from moescope_schema.limits import MAX_LABEL_LENGTH

STEPS = 240  # the most that a chart draws
MAX_CHOSEN = 256
REFRESH_S = {300: 2, 900: 5, 21_600: 10, math.inf: 30}  # for ranges of up to so many seconds

Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH)]
Second = Annotated[int, Field(ge=0, le=LAST_SECOND)]


def refresh_s(length_s: float) -> int:
    """How often the panels of such a range are worked out again, however many people watch them."""
    return next(every_s for longest_s, every_s in REFRESH_S.items() if length_s <= longest_s)


def _present(length_s: float) -> int:
    """Rounded up, so that all who watch a live range of this length ask the same question."""
    return math.ceil(time.time() / refresh_s(length_s)) * refresh_s(length_s)


class Range(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would otherwise pass for "all"

    since: Second | None = Field(default=None, description="In Unix seconds. By default, last_s before until")
    until: Second | None = Field(default=None, description="In Unix seconds. By default, now")
    last_s: float = Field(default=3600, gt=0, allow_inf_nan=False, description="How far to look back")

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.until is None:
            self.until = _present(self.last_s if self.since is None else time.time() - self.since)
        if self.since is None:
            self.since = max(0, self.until - math.ceil(self.last_s))
        if self.since >= self.until:
            raise ValueError("the range must start before it ends")
        return self

    def parameters(self) -> dict[str, Any]:
        """All that a query of the catalogue may bind."""
        values = self.model_dump(exclude={"last_s"})
        return values | {"step_s": math.ceil((values["until"] - values["since"]) / STEPS)}


_FIELDS: dict[str, Any] = {
    each.name: (
        list[Label],
        Field(default=[], max_length=MAX_CHOSEN, description="Repeat it; none means all"),
    )
    if each.is_multiple
    else (Label, "")
    for each in FILTERS
}
Selection = create_model("Selection", __base__=Range, **_FIELDS)


class Stored(BaseModel):
    """When a model's routing begins and ends, in Unix seconds."""

    model: str
    first: int
    last: int


class Scope(BaseModel):
    since: int
    until: int
    now: int = Field(description="By the collector's clock")
    model: str | None = Field(description="As asked, or else the one active last; null if there is none")
    active: list[str] = Field(description="The models with data in the range")
    stored: list[Stored] = Field(description="The models with routing at any time, the latest first")


def find_scope(database: Database, reader: PanelReader, parameters: dict[str, Any]) -> Scope:
    models = next(each for each in FILTERS if each.name == "model")
    active = [row["value"] for row in reader.read(models, parameters)["rows"]]
    stored: dict[str, Stored] = {}
    for variant in database.rows("history/variants", since=0, until=LAST_SECOND):  # the latest first
        name, first = variant["name"], variant["first_seen_ms"] // 1000
        whole = stored.setdefault(name, Stored(model=name, first=first, last=variant["last_seen_ms"] // 1000))
        whole.first = min(whole.first, first)
    since, until = parameters["since"], parameters["until"]
    if since < (present := _present(time.time() - since)):  # as in the link of an alert that just fired
        until = min(until, present)
    return Scope(
        since=since,
        until=until,
        now=int(time.time()),
        model=parameters["model"] or next(iter([*active, *stored]), None),
        active=active,
        stored=list(stored.values()),
    )
