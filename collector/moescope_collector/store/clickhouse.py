"""The store: what the rest of the collector asks of ClickHouse."""

import re
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector.analysis.load import ExpertLoad
from moescope_collector.errors import UserError
from moescope_collector.store.breakdowns import Breakdowns
from moescope_collector.store.collector_reports import CollectorReports
from moescope_collector.store.database import Database, explain
from moescope_collector.store.migrations import Retention, migrate, set_retention
from moescope_collector.store.point_queue import PointQueue
from moescope_collector.store.points import store_points
from moescope_collector.store.rollups import Rollups
from moescope_collector.store.sandbox import Sandbox
from moescope_collector.store.series import SeriesLimit
from moescope_collector.store.spans import Span
from moescope_collector.store.writer import Writer
from moescope_schema.addresses import redacted

READS_ROLLUPS = re.compile(r"expert_rollups|moe_(layer_load|expert_load|expert_history)")
ROLLUP_WAIT_S = 1


class Store:
    """Safe to share between threads."""

    def __init__(self, database: Database, retention: Retention) -> None:
        self.database = database
        self.retention = retention
        self.series = SeriesLimit()
        self.rollups = Rollups(database, retention)
        self.writer = Writer(database, self._on_written)
        self.points = PointQueue(partial(store_points, self))
        self.breakdowns = Breakdowns(database, retention, self.writer.is_pressed)
        self.reports = CollectorReports(database)
        self._sandbox = Sandbox(database.new_reader)

    @classmethod
    def open(
        cls,
        server_url: str | None,
        embedded_path: Path,
        cluster: str | None = None,
        raw_days: int | None = None,
        rollup_days: int | None = None,
    ) -> Self:
        """The server at that URL, whose path names the database, or else embedded ClickHouse."""
        if cluster and not server_url:
            raise UserError("clickhouse_cluster needs clickhouse_url.")
        try:
            with ExitStack() as on_failure:
                database = on_failure.enter_context(closing(Database(server_url, embedded_path, cluster)))
                migrate(database)
                retention = set_retention(database, raw_days, rollup_days)
                on_failure.pop_all()
        except (ClickHouseError, ValueError) as error:
            place = redacted(server_url) if server_url else embedded_path
            raise UserError(f"Cannot open ClickHouse at {place}: {explain(error)}") from None
        return cls(database, retention)

    def close(self) -> None:
        self.points.close()
        self.writer.close()
        self.rollups.close()
        self.breakdowns.close()
        self.reports.close()
        self._sandbox.close()
        self.database.close()

    def problem(self) -> str | None:
        """Why windows cannot be stored now. It tries a write, since a full disk still answers reads."""
        try:
            if self.writer.problem:
                self.database.run("set_state", name="write_probe", value=0)
                self.writer.problem = None
            else:
                self.database.now_ns()
        except (ClickHouseError, OSError) as error:
            return explain(error)
        return None

    def expert_load(self, model: str, revision: str, experts: int, since: int, until: int) -> ExpertLoad:
        table = self.database.read(
            "layer_load", model=model, revision=revision, experts=experts, since=since, until=until
        )
        grids: dict[str, Any] = {
            name: table[name].combine_chunks().flatten().to_numpy().reshape(-1, experts)
            for name in ("tokens", "share", "ratio", "gate_score", "latency_us")
        }
        is_measured = all(table["latency_is_measured"].to_pylist())
        return ExpertLoad(table["layer_idx"].to_numpy(), **grids, latency_is_measured=is_measured)

    def run_sql(self, statement: str, output_format: str) -> bytes:
        """Runs the owner's own SQL, read-only. A FORMAT clause in the statement wins."""
        if READS_ROLLUPS.search(statement):
            self.rollups.watch(ROLLUP_WAIT_S)
        return self._sandbox.run(statement, output_format)

    def cancel_reads(self) -> None:
        self.database.cancel_reads()

    def _on_written(self, with_counts: list[Span], all_spans: list[Span]) -> None:
        self.rollups.touch(with_counts)
        self.breakdowns.touch(all_spans)
