"""Times every query of the dashboards: over an hour of 128 DeepSeek-V3 ranks, and over 14 days of rollups.

    python benchmarks/panels.py [FOLDER] [--only TEXT] [--cpu]
    python benchmarks/panels.py --ingest

Building the data takes a few minutes, so give a FOLDER to keep it for the next run. It is good for a week.
"""

import argparse
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from harness import medians, row, table
from moescope_collector.store.clickhouse import Store
from moescope_dashboards.catalogue import dashboards
from moescope_dashboards.catalogue.filters import ANNOTATIONS, FILTERS
from stored_fleet import DAYS, MODEL, Hour, built

NO_FILTERS = {"replica": [], "phase": [], "layer": [], "tenant": [], "request": ""}
CHOICES = (
    {"replica": ["replica-1"]},
    {"replica": ["replica-0", "replica-1", "replica-2", "replica-3"]},
    {"tenant": ["tenant-1", "tenant-2"]},
    {"replica": ["replica-1", "replica-2"], "tenant": ["tenant-2", "tenant-3"], "phase": ["decode"]},
    {"layer": ["7", "30"], "request": "request-1-100"},
)
# The same answers from a row per expert, as one would ask for them with no rollups.
TRACE = "FROM moe_expert_trace WHERE model = {model:String} AND timestamp >= toDateTime({since:UInt32})"
BY_EXPERT = f"SELECT layer_idx, expert_idx, sum(token_count) AS picks {TRACE} GROUP BY ALL"
BY_MINUTE = BY_EXPERT.replace("SELECT", "SELECT toStartOfMinute(timestamp) AS minute,")
FROM_TRACE = {
    "overview/tokens": f"SELECT toStartOfMinute(timestamp), phase, sum(token_count) {TRACE} GROUP BY ALL",
    "hot/load": BY_EXPERT,
    "hot/hottest": f"{BY_EXPERT} ORDER BY picks DESC LIMIT 20",
    "hot/gates": f"SELECT layer_idx, expert_idx, avgWeighted(gate_score, toFloat64(token_count)) {TRACE} "
    "GROUP BY ALL",
    "hot/variation": f"SELECT minute, layer_idx, stddevPop(picks) FROM ({BY_MINUTE}) GROUP BY ALL",
    "drift/path": f"SELECT layer_idx, expert_idx, sum(token_count) {TRACE} AND request_id = 'request-15-358' "
    "GROUP BY ALL",
}


def time_queries(store, hour, only, clock):
    def milliseconds(query, days, chosen):
        since = hour.since + 3600 - days * 86400 + 7 if days else hour.since
        parameters = {"model": MODEL, "since": since, "until": hour.since + 3599, "step_s": 1}
        read = partial(store.database.read, query.query, **parameters, **NO_FILTERS | chosen)
        return 1000 * medians(read, rounds=1 if chosen else 3, clock=clock)[0]

    def from_trace(statement):
        with closing(store.database.new_reader()) as client:
            started = clock()
            client.query_arrow(statement, {"model": MODEL, "since": hour.since})
            return 1000 * (clock() - started)

    panels = {panel.query: panel for dashboard in dashboards().values() for panel in dashboard.panels}
    headings = (
        "An hour",
        "Slowest filter",
        f"{DAYS} days",
        "Slowest filter",
        "The hour from moe_expert_trace",
    )
    table("Milliseconds for each query", "Query", *headings)
    slowest = [0] * 4
    for query in (*FILTERS, *ANNOTATIONS, *panels.values()):
        if only not in (name := query.query.removeprefix("panels/")):
            continue
        choices = [chosen for chosen in CHOICES if chosen.keys() & query.parameters]
        times = []
        for days in (0, DAYS):
            times.append(milliseconds(query, days, {}))
            times.append(max((milliseconds(query, days, chosen) for chosen in choices), default=times[-1]))
        peer = from_trace(FROM_TRACE[name]) if name in FROM_TRACE else None
        row(name, *(f"{each:.0f}" for each in times), f"{peer:.0f} ({peer / times[0]:.0f}x)" if peer else "")
        slowest = list(map(max, slowest, times))
    row("**slowest**", *(f"{each:.0f}" for each in slowest), "")


def time_ingest():
    """The same windows with the breakdowns stopped and running, as fast as the store takes them."""
    table(
        "Ten minutes of 128 ranks", "Breakdowns", "Seconds to store", "CPU seconds", "CPU seconds to catch up"
    )
    for is_running in (False, True):
        with tempfile.TemporaryDirectory() as folder, closing(Store.open(None, Path(folder))) as store:
            if not is_running:
                store.breakdowns.close()
            started, cpu_started = time.perf_counter(), time.process_time()
            Hour(int(time.time()) // 3600 * 3600 - 3600).store_in(store, minutes=10)
            store.rollups.catch_up()
            seconds, cpu_stored = time.perf_counter() - started, time.process_time()
            store.breakdowns.catch_up()
            figures = (seconds, cpu_stored - cpu_started, time.process_time() - cpu_stored)
            row("on" if is_running else "off", *(f"{each:.1f}" for each in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", default="", help="the queries whose names have this text")
    parser.add_argument("--cpu", action="store_true", help="CPU time over all cores, for a busy machine")
    parser.add_argument("--ingest", action="store_true", help="what the breakdowns cost the writes")
    options = parser.parse_args()
    if options.ingest:
        time_ingest()
    else:
        with (
            tempfile.TemporaryDirectory() as scratch,
            built(options.folder or Path(scratch)) as (store, hour),
        ):
            time_queries(store, hour, options.only, time.process_time if options.cpu else time.perf_counter)
