"""Reading and importing each kind of file, beside the call of its own library that loads it unchecked."""

import itertools
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.common.services import empty_collector, new_process
from benchmarks.speed import cold_start
from benchmarks.speed.routing_files import RoutingFiles
from benchmarks.speed.table import Row
from moescope_collector.files import read_routing

LOADERS = {  # as source, since they also run in a new process
    ".csv": ("PyArrow", "import pyarrow.csv; pyarrow.csv.read_csv({!r})"),
    ".parquet": ("PyArrow", "import pyarrow.parquet; pyarrow.parquet.read_table({!r})"),
    ".json": ("`json`", "import json, pathlib; json.loads(pathlib.Path({!r}).read_bytes())"),
    ".npy": ("NumPy", "import numpy; numpy.load({!r})"),
    ".npz": ("NumPy", "import numpy; dict(numpy.load({!r}))"),
    ".pt": ("torch", "import torch; torch.load({!r}, weights_only=True)"),
}
KINDS = {
    "CSV": (".csv", RoutingFiles.csv),
    "Parquet": (".parquet", RoutingFiles.parquet),
    "`logical_count` JSON": (".json", RoutingFiles.logical_count),
    "`.npy` of counts": (".npy", RoutingFiles.bare_counts),
    "`.npz` of counts": (".npz", RoutingFiles.timed_counts),
    "`.npz` of ids": (".npz", RoutingFiles.ids),
    # Torch stays in memory from here on, and the last one keeps the collector busy for long.
    "SGLang's `stat` dump": (".pt", RoutingFiles.stat_dump),
    "SGLang's `per_pass` dump": (".pt", RoutingFiles.per_pass_dump),
    "CSV of single rows over 10 days": (".csv", RoutingFiles.thin_rows),
}
_numbers = itertools.count()  # under the same name, a file is imported only once


def measure(bench):
    files = RoutingFiles(bench.workload, bench.seed)
    with tempfile.TemporaryDirectory() as folder, new_process() as writer, empty_collector() as collector:
        for kind, (suffix, write) in KINDS.items():
            (library, source), path = LOADERS[suffix], Path(folder, f"routing{suffix}")
            read = Row(f"Read {kind}, CPU", "`read_routing()`", f"{library}'s load")
            imported = Row(f"Import {kind}", "CLI", f"Python's start and {library}'s load")
            if bench.wants(read, imported):
                picks = int(writer.submit(write, files, path).result())
                one_file(bench, collector, (read, imported), path, picks, source.format(str(path)))


def one_file(bench, collector, rows, path, picks, load):
    experts = bench.workload.experts if path.suffix == ".npy" else None  # or 8 of them could pass for top-k
    exec(load.partition(";")[0])  # the import, which could use up the time for rounds
    bench.compare(
        rows[0],
        lambda: read_routing(path, experts=experts, max_spans=64).counts.sum(),
        partial(exec, load),
        check=lambda total: total == picks,
        clock=time.process_time,
        rounds=3,
    )
    command = ["import", path, "--json", *(["--experts", experts] if experts else [])]
    cold_start.compare(
        bench,
        rows[1],
        lambda: [*command, "--model", f"import-{next(_numbers)}"],
        lambda output: collector.picks(json.loads(output)["models"][0]["model"]) == picks,
        collector.environment,
        collector.process,
        baseline=[sys.executable, "-c", load],
    )
