"""What a dashboard is made of. The built-in page and Grafana draw these, and know nothing else.

Every query may use these bound parameters, and no others:

    {since:UInt32} {until:UInt32}   the range, in Unix seconds
    {step_s:UInt32}                 the shortest step worth drawing; the query rounds it up to suit its data
    {model:String}                  one model, since experts of different models have nothing in common
    {replica:Array(String)} {phase:Array(String)} {layer:Array(String)} {tenant:Array(String)}
                                    the chosen values; none means all
    {request:String}                a sampled request's id; empty means the latest

Any constant expression of the same type can stand in for a parameter, as Grafana's macros and variables do.
A query is one SELECT with no SETTINGS, FORMAT or semicolon, so it can be a subquery.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from moescope_schema import sql

PARAMETER = re.compile(r"\{(\w+):([\w()]+)\}")  # its name and type


class Kind(StrEnum):
    """How a panel is drawn, and the columns that its query returns, in order. No rows means no data.

    A time is a DateTime64(3, 'UTC'). A value is a Float64, and NULL if unknown. Any further column is for
    the panel's link.
    """

    STAT = "stat"  # value; at most one row
    SERIES = "series"  # time, series String, value; ordered by time, the start of each step
    BARS = "bars"  # label String, value; in the order to draw them
    TABLE = "table"  # the panel's `columns`: a time, a String or any number, as the unit says
    # y String, x Array(UInt32), values Array(Float64); a row for each line, from the top. Every row has the
    # same ascending x, and NaN where a value is unknown. Then the panel's `columns`, as arrays like `values`.
    HEATMAP = "heatmap"
    TIME_HEATMAP = "time_heatmap"  # the same, where x is each step's start in Unix seconds, evenly spaced


class Unit(StrEnum):
    NUMBER = "number"
    COUNT = "count"  # whole, and may be shortened to 1.2M
    ID = "id"  # whole, and never shortened: a layer, expert, rank or GPU
    SHARE = "share"  # 1 is shown as 100%
    RATIO = "ratio"  # 2.5 is shown as 2.5x
    PER_SECOND = "per_second"
    MICROSECONDS = "microseconds"
    SECONDS = "seconds"
    TIME = "time"
    TEXT = "text"
    STATUS = "status"  # text, coloured if it is one of STATUSES


STATUSES = ("ok", "info", "warning", "critical", "unknown")


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    unit: Unit = Unit.TEXT


@dataclass(frozen=True)
class Limits:
    """Where a stat changes colour. If `critical` is the lower, then low values are the bad ones."""

    warning: float
    critical: float


@dataclass(frozen=True)
class Link:
    """Where a click leads. The range and the filters carry over.

    Setting `view` lets each row name its own dashboard.
    """

    dashboard: str
    sets: dict[str, str] = field(default_factory=dict)  # a filter, and the clicked row's column that sets it


@dataclass(frozen=True, kw_only=True)
class Query:
    query: str  # its name, for `sql.query`

    @property
    def sql(self) -> str:
        return sql.query(self.query)

    @cached_property
    def parameters(self) -> set[str]:
        return {name for name, _ in PARAMETER.findall(self.sql)}


@dataclass(frozen=True, kw_only=True)
class Filter(Query):
    """Its query returns `value` and `label`, both String, in the order to offer them."""

    name: str  # of its parameter
    title: str
    is_multiple: bool = True  # an Array(String), where none means all; otherwise a String
    is_typed: bool = False  # any text will do, so the query only suggests; otherwise the first is the default


@dataclass(frozen=True, kw_only=True)
class Annotation(Query):
    """Its query returns `time`, `timeEnd` (the same, for a moment) and `text`, ordered by time."""

    id: str
    title: str
    colour: str


@dataclass(frozen=True, kw_only=True)
class Panel(Query):
    title: str
    explanation: str  # one line
    kind: Kind
    empty: str  # what to say when there are no rows
    unit: Unit = Unit.NUMBER
    link: Link | None = None
    width: int = 12  # of 24; panels fill each row from the left
    height: int = 8  # in Grafana's rows of about 38 pixels
    columns: tuple[Column, ...] = ()  # of a table; or what a heatmap's cell also shows on hover
    limits: Limits | None = None  # of a stat
    axes: tuple[str, str] = ("", "")  # what x and y are, in a heatmap or bars
    midpoint: float | None = None  # the ordinary value of a heatmap whose colours diverge
    is_stacked: bool = False  # the series add up to a whole
    dashed: str = ""  # a series that is a threshold, not a measurement

    @property
    def id(self) -> str:
        """Unique in its dashboard."""
        return self.query.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class Dashboard:
    id: str
    title: str
    explanation: str
    position: int  # among the dashboards
    panels: tuple[Panel, ...]
