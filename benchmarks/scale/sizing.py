"""What a fleet of 58 x 256 costs a collector in real time, with the rollups and rules running.

Part of the cost is there whatever the fleet, so one more window costs the difference between two rows.
"""

import gzip
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common.fleet import Fleet
from benchmarks.common.markdown import progress, row, table
from benchmarks.common.sending import as_protobuf, in_real_time
from benchmarks.common.services import Collector
from benchmarks.common.timing import PeakMemory, cpu_s
from benchmarks.common.workloads import USUAL
from moescope_collector.store.clickhouse import Store

HEADINGS = (
    *("Ranks", "Buckets", "Windows a second", "Cores", "CPU ms a window", "Peak MB", "Mean lag, s"),
    *("KB a window: sent", "sent with gzip", "stored raw", "rollups of 10 s and a minute"),
    "MB of each hour's rollups",
)
PARTS = """SELECT table, partition, sum(bytes_on_disk) FROM system.parts
WHERE active AND database = currentDatabase() GROUP BY ALL"""
RAW_TABLES = ("layer_loads", "window_reports")
LAG = "SELECT round(avg(lag_s), 2) FROM moe_collectors"


def add_options(parser):
    parser.add_argument(
        "--fleets",
        nargs="+",
        default=["128x1", "128x8", "640x1"],
        metavar="RANKSxBUCKETS",
        help="sizing: of more than one bucket, a third are sampled requests and the others tenants",
    )
    parser.add_argument(
        "--minutes", type=float, default=2, help="sizing: to measure, after as many to warm up"
    )


def measure(options):
    table("A collector under steady traffic", *HEADINGS)
    for ranks, buckets in (map(int, each.split("x")) for each in options.fleets):
        progress(f"{ranks} ranks with {buckets} buckets, for {2 * options.minutes:g} minutes")
        split = {"tenants": buckets - buckets // 3, "requests": buckets // 3}
        fleet = Fleet(replace(USUAL, ranks=ranks), int(time.time()) // 10 * 10, options.seed, **split)
        with tempfile.TemporaryDirectory() as data:
            with Collector(data) as collector:
                load, sizes = steady(collector, fleet, options.minutes * 60)
            raw, short, hourly = on_disk(Path(data))
        zipped = np.mean([len(gzip.compress(as_protobuf(each), 1)) for each in fleet.span(1)[:128]])
        kilobytes = (each / 1e3 for each in (np.mean(sizes), zipped, raw / len(sizes), short / len(sizes)))
        row(f"{ranks:,}", buckets, *load, *(f"{each:,.1f}" for each in kilobytes), f"{hourly / 1e6:,.1f}")


def steady(collector, fleet, seconds):
    """The cells about load, and the size of each request that was sent."""
    process = collector.process
    with in_real_time(collector, fleet) as sizes:
        time.sleep(seconds)
        peak, before_s, before = PeakMemory(process.pid), cpu_s(process), len(sizes)
        time.sleep(seconds)
        used_s, windows, peak_bytes = cpu_s(process) - before_s, len(sizes) - before, peak.read() or 0
    assert int(collector.sql("SELECT count() FROM moe_windows")) == len(sizes)
    lag = collector.sql(LAG).strip()
    rates = f"{windows / seconds:.1f}", f"{used_s / seconds:.2f}", f"{used_s / windows * 1e3:.1f}"
    return (*rates, f"{peak_bytes / 1e6:,.0f}", lag), sizes


def on_disk(data):
    """Bytes once merged: raw, of the rollups that expire with it, and of an hour's, which stay longer."""
    with (
        closing(Store.open(None, data / "clickhouse")) as store,
        closing(store.database.new_reader()) as reader,
    ):
        store.rollups.catch_up()
        store.breakdowns.catch_up()
        tables = {table for table, *_ in reader.query(PARTS).result_rows}
        store.database.change_schema([f"OPTIMIZE TABLE {table} FINAL" for table in tables])
        parts = reader.query(PARTS).result_rows
        hours = reader.command("SELECT uniqExact(start) FROM moe_traffic_history(span_s = 3600)")
    raw = sum(size for table, _, size in parts if table in RAW_TABLES)
    short, hourly = (
        sum(size for _, partition, size in parts if partition.startswith(spans))
        for spans in (("(10,", "(60,"), "(3600,")
    )
    return raw, short, hourly / hours
