"""The collector under an hour of a usual fleet and then ten, beside a table with a row per expert.

It needs 16 GB of disk.
"""

import os
import tempfile
import time
from dataclasses import replace
from functools import partial

import psutil

from benchmarks.common.flat_table import BY_EXPERT, HOTTEST, flat_table
from benchmarks.common.fleet import Fleet
from benchmarks.common.markdown import progress, row, table
from benchmarks.common.sending import as_protobuf, in_real_time, over_http
from benchmarks.common.services import empty_collector
from benchmarks.common.timing import PeakMemory, medians, wait_until_idle
from benchmarks.common.workloads import USUAL

LAST_HOUR = "model = 'bench' AND timestamp > now() - INTERVAL 1 HOUR"
BYTES = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()"
PATIENCE_S = 600  # for merges


def add_options(parser):
    parser.add_argument("--windows", type=int, default=360, help="store: from each sender, over the hour")


def measure(options):
    # The hour ends after now, so that all of it is still in "the last hour" when the queries run.
    since, windows = int(time.time()) - 30 * 60, options.windows
    fleet = Fleet(USUAL, since, options.seed, tenants=1, requests=0, is_placed=False, span_s=3600 / windows)
    with empty_collector() as collector:
        beside_flat_table(collector, fleet, windows)
        crowd_windows = max(1, windows // 5)
        crowd = replace(
            fleet, workload=replace(USUAL, ranks=1280), first_sender=128, span_s=3600 / crowd_windows
        )
        seconds, peak_bytes = store(collector, crowd, crowd_windows)
        hottest, total = (
            partial(collector.hottest, fleet.model),
            cells(fleet, windows) + cells(crowd, crowd_windows),
        )
        table(f"Then 1,280 senders, to {total:,} cells", "", "moescope")
        row("Cells stored a second, in millions", f"{cells(crowd, crowd_windows) / seconds / 1e6:.1f}")
        row("Peak memory while storing, MB", f"{peak_bytes / 1e6:,.0f}")
        row("Hottest (layer, expert) pairs, ms", f"{medians(hottest, rounds=15)[0] * 1e3:.0f}")
        with in_real_time(collector, replace(fleet, first_sender=2048, span_s=10)):
            _, live_s = medians(lambda: time.sleep(0.7), hottest, rounds=15)
        row("The same while windows arrive, ms", f"{live_s * 1e3:.0f}")


def beside_flat_table(collector, fleet, windows):
    def compare(what, ours, theirs, scale, form=",.0f"):
        row(what, f"{ours * scale:{form}}", f"{theirs * scale:{form}}", f"{ours / theirs:.3g}")

    def compare_query(what, ours, statement):
        compare(what, *medians(ours, partial(flat.sql, statement), rounds=5), 1e3)

    with flat_table() as flat:
        progress("Filling the row-per-expert table")
        flat_s = sum(flat.insert(fleet.span(span)) for span in range(windows))
        wait_until_idle(psutil.Process(), PATIENCE_S)
        ours_s, peak_bytes = store(collector, fleet, windows)
        total, by_expert = cells(fleet, windows), BY_EXPERT.format(LAST_HOUR)
        assert collector.picks(fleet.model) == int(flat.sql("SELECT sum(token_count) FROM moe_expert_trace"))
        table(f"128 senders, 58 x 256, {total:,} cells", "", "moescope", "Row per expert", "Ratio")
        compare("Cells stored a second, in millions", 1 / ours_s, 1 / flat_s, total / 1e6, ".1f")
        compare("Bytes per cell", int(collector.sql(BYTES)), int(flat.sql(BYTES)), 1 / total, ".2f")
        compare_query("Top experts from `moe_expert_trace`, ms", partial(collector.sql, by_expert), by_expert)
        hottest = partial(collector.hottest, fleet.model)
        compare_query("Hottest (layer, expert) pairs, ms", hottest, HOTTEST.format(LAST_HOUR))
        row("Peak memory while storing, MB", f"{peak_bytes / 1e6:,.0f}", "", "")


def store(collector, fleet, windows):
    """Seconds until the rollups hold it all, and the collector's peak memory meanwhile.

    The requests are made beforehand, as they would be on other machines.
    """
    progress(f"Making and sending the windows of {len(fleet.senders):,} senders")
    with tempfile.TemporaryFile(buffering=0) as file:
        places = [
            [(file.tell(), file.write(as_protobuf(fleet.window(sender, span)))) for span in range(windows)]
            for sender in fleet.senders
        ]
        os.fsync(file.fileno())
        peak, started = PeakMemory(collector.process.pid), time.perf_counter()
        over_http(collector.url, [(os.pread(file.fileno(), size, at) for at, size in own) for own in places])
        collector.hottest(fleet.model)
        figures = time.perf_counter() - started, peak.read() or 0
    time.sleep(15)  # the breakdowns finish once nothing is being written
    wait_until_idle(collector.process, PATIENCE_S)
    return figures


def cells(fleet, windows):
    return fleet.workload.layers * fleet.workload.experts * len(fleet.senders) * windows
