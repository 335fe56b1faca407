"""Users' own rules: a query through the sandbox, and a threshold."""

import json
import math
from concurrent.futures import Executor, Future
from typing import Any

from clickhouse_connect.driver.exceptions import ClickHouseError

from moescope_collector.alerts.settings import LABEL_NAME, SqlRule
from moescope_collector.analysis.rules.finding import Finding
from moescope_collector.errors import UserError
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.database import explain
from moescope_schema.limits import as_label

FAILED = "RuleFailed"
FAILING_S = 60  # before RuleFailed fires
MAX_ALERTS = 100  # of one rule
MAX_ROWS = 10_000


def run_rule(store: Store, rule: SqlRule) -> list[Finding]:
    """The rows that are furthest past the threshold. Raises UserError if the result is not a rule's."""
    lines = store.run_sql(rule.sql.rstrip("; \t\r\n"), "JSONEachRow").splitlines()
    if len(lines) > MAX_ROWS:
        raise UserError(f"It gives over {MAX_ROWS:,} rows")
    try:
        rows = [dict(json.loads(line.decode(errors="replace"))) for line in lines]
    except (ValueError, TypeError):
        raise UserError("It must have no FORMAT clause") from None
    findings = [finding for row in rows if (finding := _finding(rule, row))]
    return sorted(findings, key=lambda each: -abs(each.value - each.threshold))[:MAX_ALERTS]


def _finding(rule: SqlRule, row: dict[str, Any]) -> Finding | None:
    if "value" not in row and len(row) > 1:
        raise UserError("One of its columns must be named `value`")
    cell = row.pop("value") if "value" in row else row.popitem()[1]
    try:
        value = math.nan if cell is None else float(cell)
    except (ValueError, TypeError):
        raise UserError("Its `value` must be a number") from None
    for name in row:
        if not LABEL_NAME.fullmatch(name) or name in ("alertname", "severity", "failed_rule"):
            raise UserError(
                f"Its column {as_label(name)!r} cannot name a label: give it another name with AS"
            )
    side, threshold = ("above", rule.above) if rule.above is not None else ("below", rule.below)
    assert threshold is not None
    if not math.isfinite(value) or not (value > threshold if side == "above" else value < threshold):
        return None
    labels: dict[str, int | str] = {name: as_label(cell) for name, cell in row.items() if cell is not None}
    where = ", ".join(f"{name} {label}" for name, label in labels.items() if label)
    summary = f"{as_label(rule.summary) or rule.name}: {value:g} is {side} {threshold:g}"
    return Finding(rule.name, summary + f" ({where})" * bool(where), value, threshold, subject=labels)


class RunningRule:
    """Its query runs on another thread, so that a slow one holds up no built-in rule."""

    def __init__(self, rule: SqlRule) -> None:
        self.rule = rule
        self.due_s = 0.0
        self.query: Future[list[Finding]] | None = None

    def start(self, pool: Executor, store: Store, now_s: float) -> Future[list[Finding]]:
        self.due_s, self.query = now_s + self.rule.every, pool.submit(run_rule, store, self.rule)
        return self.query

    def take_findings(self) -> list[Finding]:
        """Once the query is done. If it failed, that is the one finding."""
        assert self.query
        query, self.query = self.query, None
        try:
            return query.result()
        except (ClickHouseError, UserError) as error:
            summary = as_label(f"The rule {self.rule.name} cannot be evaluated: {explain(error)}")
            return [Finding(FAILED, summary, 1, 0, subject={"failed_rule": self.rule.name})]
