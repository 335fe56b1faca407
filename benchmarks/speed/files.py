"""Reading and importing each kind of file, beside the call of its own library that loads it unchecked."""

import itertools
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch

from benchmarks.common.flat_table import trace_rows
from benchmarks.common.fleet import Fleet
from benchmarks.common.routing import router_choices, skewed_shares
from benchmarks.common.services import empty_collector
from benchmarks.speed import cold_start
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


def measure(bench):
    files, names = Files(bench), (f"import-{number}" for number in itertools.count())
    kinds = {
        "CSV": (".csv", partial(files.rows, pyarrow.csv.write_csv)),
        "CSV, a few rows over 10 days": (".csv", files.thin_rows),
        "Parquet": (".parquet", partial(files.rows, pyarrow.parquet.write_table)),
        "`logical_count` JSON": (".json", files.logical_count),
        "`.npy` of counts": (".npy", files.bare_counts),
        "`.npz` of counts": (".npz", files.timed_counts),
        "`.npz` of ids": (".npz", files.ids),
        "SGLang's `stat` dump": (".pt", files.stat_dump),
        "SGLang's `per_pass` dump": (".pt", files.per_pass_dump),
    }
    with tempfile.TemporaryDirectory() as folder, empty_collector() as collector:
        for kind, (suffix, write) in kinds.items():
            (library, source), path = LOADERS[suffix], Path(folder, f"routing{suffix}")
            read = Row(f"Read {kind}, CPU", "`read_routing()`", f"{library}'s load")
            imported = Row(f"Import {kind}", "CLI", f"Python's start and {library}'s load")
            if not bench.wants(read, imported):
                continue
            experts = bench.workload.experts if suffix == ".npy" else None  # or 8 could pass for top-k
            picks, load = int(write(path)), source.format(str(path))
            bench.compare(
                read,
                partial(read_routing, path, experts=experts, max_spans=64),
                partial(exec, load),
                check=lambda history, picks=picks: history.counts.sum() == picks,
                clock=time.process_time,
                rounds=3,
            )

            def is_stored(output, picks=picks):
                return collector.picks(json.loads(output)["models"][0]["model"]) == picks

            command = ["import", path, "--json", *(["--experts", experts] if experts else [])]
            cold_start.compare(
                bench,
                imported,
                lambda command=command: [*command, "--model", next(names)],
                is_stored,
                collector.environment,
                collector.process,
                baseline=[sys.executable, "-c", load],
            )


class Files:
    """Each method writes one, and returns its picks. They are as much longer as the fleet is larger."""

    def __init__(self, bench):
        self._size, self._seed = bench.workload, bench.seed
        self._random = np.random.default_rng(bench.seed)
        self._shares = skewed_shares(self._size.layers, self._size.experts, bench.seed)

    def rows(self, write, path):
        """As `moescope sql` gives them."""
        fleet = Fleet(self._size, int(time.time()) - 3600, self._seed)
        rows = trace_rows([fleet.window(span % 4, span // 4) for span in range(self._size.scaled(10))])
        write(rows.drop_columns("model"), path)
        return rows["token_count"].to_numpy().sum()

    def thin_rows(self, path):
        """Each row is a window, and a span to roll up."""
        count, now = self._size.scaled(2000), time.time()
        layer, expert = self._random.integers(0, self._shares.shape, (count, 2)).T
        times = np.linspace(now - 10 * 86_400, now, count).astype(int)
        rows = pa.table({"timestamp": times, "layer": layer, "expert": expert, "tokens": expert + 1})
        pyarrow.csv.write_csv(rows, path)
        return (expert + 1).sum()

    def logical_count(self, path):
        counts = self._counts(1).sum(axis=0)
        path.write_text(json.dumps({"logical_count": counts.tolist()}))
        return counts.sum()

    def bare_counts(self, path):
        np.save(path, counts := self._counts(16))
        return counts.sum()

    def timed_counts(self, path):
        counts = self._counts(50)
        np.savez(path, counts=counts, timestamps=time.time() - 10 * np.arange(len(counts))[::-1])
        return counts.sum()

    def ids(self, path):
        ids, _ = router_choices(self._shares, self._size.top_k, self._size.scaled(10_000), self._seed)
        np.savez(path, ids=(ids := torch.stack([each.short() for each in ids], dim=1).numpy()))
        return ids.size

    def stat_dump(self, path):
        torch.save({"logical_count": torch.from_numpy(counts := self._counts(100))}, path)
        return counts.sum()

    def per_pass_dump(self, path):
        counts = self._counts(50)
        records = [{"global_physical_count": torch.from_numpy(each.copy())} for each in counts]
        slots = torch.arange(self._size.experts).repeat(self._size.layers, 1)
        torch.save({"records": records, "last_physical_to_logical_map": slots}, path)
        return counts.sum()

    def _counts(self, windows):
        shape = (self._size.scaled(windows), *self._shares.shape)
        return self._random.poisson(self._shares * 1000 * self._size.top_k, shape).astype(np.int32)
