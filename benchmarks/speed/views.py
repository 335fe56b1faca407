"""Every SQL view, through the HTTP API. A row-per-expert table answers the same where it can."""

import re
from functools import partial

import psutil

from benchmarks.common.flat_table import BY_EXPERT, HOTTEST, flat_table
from benchmarks.common.timing import wait_until_idle
from benchmarks.speed.table import Row

FLAT = "a row-per-expert table"
VIEWS = """SELECT name, create_table_query FROM system.tables
WHERE database = currentDatabase() AND engine = 'View' ORDER BY name"""
NEVER_SENT = {"moe_router_stats"}  # only training records them


def measure(bench):
    stored = bench.stored
    collector, arguments = stored.collector, {"model": f"'{stored.model}'", "span_s": 60}
    arguments |= {"since": stored.raw_since, "until": stored.until - 1}
    views = {}
    for name, definition in (line.split("\t") for line in collector.sql(VIEWS).splitlines()):
        given = [f"{each} = {arguments[each]}" for each in set(re.findall(r"\{(\w+):", definition))]
        views[name] = f"{name}({', '.join(given)})" if given else name
    beside_flat_table(bench, views)
    for name, call in views.items():  # `ignore` has every column computed, and none sent
        bench.compare(
            Row(f"All of `{name}`", "SQL", "`SELECT 1`"),
            partial(collector.sql, f"SELECT count() FROM (SELECT * FROM {call}) WHERE NOT ignore(*)"),
            partial(collector.sql, "SELECT 1"),
            check=lambda count, name=name: int(count) > 0 or name in NEVER_SENT,
            server=collector.process,
            rounds=3,
        )


def beside_flat_table(bench, views):
    """It takes the views that it covers out of `views`."""
    stored = bench.stored
    collector, model = stored.collector, f"model = '{stored.model}'"
    raw = (
        f"{model} AND timestamp >= toDateTime({stored.raw_since}) AND timestamp < toDateTime({stored.until})"
    )
    request, one = f"request_id = '{stored.request_id}'", "layer_idx = 1 AND expert_idx = 2"
    total, trace = "sum(token_count) AS tokens", views.pop("moe_expert_trace")
    questions = {  # ours, the flat table's, and the column that must agree
        Row("Top experts in `moe_expert_trace`", "SQL", FLAT, goal_ratio=1 / 2): (
            *[BY_EXPERT.format(raw)] * 2,
            1,
        ),
        Row("Hottest pairs in `moe_expert_load`", "SQL", FLAT, goal_ratio=1 / 30): (
            f"SELECT layer_idx, expert_idx, tokens FROM {views.pop('moe_expert_load')} "
            "ORDER BY tokens DESC LIMIT 20",
            HOTTEST.format(raw),
            2,
        ),
        Row("One expert's minutes in `moe_expert_history`", "SQL", FLAT): (
            f"SELECT start, {total} FROM {views.pop('moe_expert_history')} WHERE {model} AND {one} "
            f"AND start >= toDateTime({stored.raw_since}) GROUP BY ALL ORDER BY start",
            f"SELECT toStartOfMinute(timestamp) AS start, {total} FROM {trace} WHERE {raw} AND {one} "
            "GROUP BY ALL ORDER BY start",
            1,
        ),
        Row("One request in `moe_request_path`", "SQL", FLAT): (
            f"SELECT layer_idx, expert_idx, tokens FROM {views.pop('moe_request_path')} "
            f"WHERE {model} AND {request} ORDER BY layer_idx, expert_idx",
            f"SELECT layer_idx, expert_idx, {total} FROM {trace} WHERE {model} AND {request} "
            "GROUP BY ALL ORDER BY layer_idx, expert_idx",
            2,
        ),
    }
    hottest = Row("Hottest pairs", "`/api/routing`", FLAT)
    if not bench.wants(*questions, hottest):
        return
    with flat_table() as flat:
        for span in stored.spans:
            flat.insert(stored.fleet.span(span))
        wait_until_idle(psutil.Process())
        for row, (ours, theirs, column) in questions.items():
            expected = _column(flat.sql(theirs), column)
            bench.compare(
                row,
                partial(collector.sql, ours),
                partial(flat.sql, theirs),
                check=lambda text, n=column, expected=expected: expected and _column(text, n) == expected,
                server=collector.process,
                budget_s=2,
            )
        period = {"until": stored.until - 1, "last_s": stored.until - 1 - stored.raw_since}
        bench.compare(
            hottest,
            partial(collector.hottest, stored.model, **period),
            partial(flat.sql, HOTTEST.format(raw)),
            check=lambda report: report["hot"],
            server=collector.process,
        )


def _column(text, number):
    return [line.split("\t")[number] for line in text.splitlines()]
