"""Reads what the rules judge, and feeds it to them.

A query costs more than the rows of a step do, so each read is of several models at once.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from moescope_collector.alerts.judging.monitor import Monitor, Score
from moescope_collector.alerts.settings import PinnedBaseline
from moescope_collector.analysis.history import History, Span
from moescope_collector.analysis.rules.fleet.imbalance import GpuLoad
from moescope_collector.analysis.rules.fleet.senders import SPAN_S, Report
from moescope_collector.analysis.rules.fleet.short_spans import short_span_starts
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import Database
from moescope_collector.store.history import find_routing, to_history
from moescope_schema.imports import IMPORT_MARK

WARM_UP_SPANS = 180  # of stored traffic, for a model that the rules do not know yet
STEPS_AT_ONCE = 30
END_OF_TIME = 2**32 - 1

Row = TypeVar("Row", Report, GpuLoad)


class Stretch(NamedTuple):
    """Of one model's time, by its senders' clocks."""

    model: str
    since: int
    until: int = END_OF_TIME
    step_s: int = SPAN_S


class Backlog(NamedTuple):
    """What a monitor has yet to judge: from its cursor up to `until`."""

    monitor: Monitor
    until: int
    reports: Sequence[Report]


@dataclass(frozen=True)
class Evidence:
    """One model over some steps, oldest first."""

    reports: Sequence[Report]
    spans: Sequence[tuple[str, Span]]  # each phase's routing in each step
    loads: Sequence[GpuLoad]

    def reports_in(self, since: float, until: float) -> Sequence[Report]:
        first, end = (
            bisect_left(self.reports, time_s, key=lambda each: each.end_s) for time_s in (since, until)
        )
        return self.reports[first:end]

    def judge(self, database: Database, monitor: Monitor, start_s: int) -> list[Score]:
        """One step. An empty one does not move the monitor on, so its windows may still come."""
        end_s = start_s + monitor.step_s
        if not (reports := self.reports_in(start_s, end_s)):
            return []
        loads = [load for load in self.loads if load.start_s < end_s]
        spans = [(phase, span) for phase, span in self.spans if span.start_s == start_s]
        if len(starts_s := short_span_starts(reports)) > 1:
            cuts = {"since": start_s, "until": end_s, "starts_ms": [round(each * 1000) for each in starts_s]}
            spans = _spans(database.read("alerts/short_routing", model=monitor.model, **cuts), start_s, 1)
        return monitor.judge_step(start_s, reports, spans, loads)


def read_evidence(database: Database, backlogs: Sequence[Backlog]) -> list[Evidence]:
    routed, placed = [], []
    for monitor, until, reports in backlogs:
        if any(report.tokens for report in reports):
            memory = monitor.memory
            routed.append(Stretch(monitor.model, memory.cursor_s, until, monitor.step_s))
            since = memory.steps_for_gpus[0][0] if memory.steps_for_gpus else memory.cursor_s
            placed.append(Stretch(monitor.model, since, until + SPAN_S))
    spans, loads = read_spans(database, routed), read_gpu_loads(database, placed)
    return [
        Evidence(reports, spans.get(monitor.model, []), loads.get(monitor.model, []))
        for monitor, _, reports in backlogs
    ]


def read_spans(database: Database, stretches: Sequence[Stretch]) -> dict[str, list[tuple[str, Span]]]:
    """Each phase's routing in each step that has any."""
    tables = _read(database, "alerts/routing", stretches)
    return {each.model: _spans(table, each.since, each.step_s) for each, table in tables}


def read_reports(
    database: Database, stretches: Sequence[Stretch], *, imported: bool = False
) -> dict[str, list[Report]]:
    """Those of engines, or else those of imports. A step with none is never judged."""
    tables = _read(database, "alerts/reports", stretches, import_mark=IMPORT_MARK, imported=imported)
    return {each.model: _rows(Report, table) for each, table in tables}


def read_gpu_loads(database: Database, stretches: Sequence[Stretch]) -> dict[str, list[GpuLoad]]:
    tables = _read(database, "alerts/gpu_loads", stretches)
    return {each.model: _rows(GpuLoad, table) for each, table in tables}


def _read(
    database: Database, query: str, stretches: Sequence[Stretch], **parameters: object
) -> list[tuple[Stretch, pa.Table]]:
    if not stretches:
        return []
    models, sinces, untils, steps_s = map(list, zip(*stretches, strict=True))
    parameters |= {"models": models, "sinces": sinces, "untils": untils, "steps_s": steps_s}
    table = database.read(query, since=min(sinces), until=max(untils), **parameters)
    return [(each, table.filter(pc.equal(table["place"], place))) for place, each in enumerate(stretches, 1)]


def _spans(table: pa.Table, since: int, step_s: int) -> list[tuple[str, Span]]:
    spans = []
    for phase, experts in sorted(
        set(zip(table["phase"].to_pylist(), table["experts"].to_pylist(), strict=True))
    ):
        own = table.filter(pc.and_(pc.equal(table["phase"], phase), pc.equal(table["experts"], experts)))
        history = to_history(own, experts, since, step_s)
        spans += [(phase, history[index]) for index in range(len(history))]
    return spans


def _rows(kind: type[Row], table: pa.Table) -> list[Row]:
    """By way of NumPy, which makes Python values several times faster than Arrow does."""
    columns = (
        column.to_pylist() if pa.types.is_list(column.type) else column.to_numpy().tolist()
        for column in (table[name] for name in kind._fields)
    )
    return list(map(kind, *columns))


def next_span_s(database: Database, model: str, since: int, *, imported: bool = False) -> int | None:
    """The start of the first span from then on that has a window."""
    rows = database.rows(
        "alerts/next_window", model=model, import_mark=IMPORT_MARK, imported=imported, since=since
    )
    return rows[0]["end_s"] // SPAN_S * SPAN_S if rows else None


def warm_up_start_s(database: Database, model: str, until: int) -> int:
    """0 for a model that has had no traffic."""
    return int(
        database.rows("alerts/warm_up_start", model=model, until=until, spans=WARM_UP_SPANS)[0]["since"]
    )


def read_pinned(store: Store, pin: PinnedBaseline, phase: str) -> History:
    """Raises UserError if the range has no such traffic."""
    since, until = int(pin.since.timestamp()), int(pin.until.timestamp())
    since, until = (min(max(0, each), END_OF_TIME - 86_400) for each in (since, until))
    return find_routing(store, pin.model, None, phase, since, until, max_spans=1).history
