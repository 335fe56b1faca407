"""A file of each kind that can be imported. They are as much longer as the fleet is larger."""

import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.common.flat_table import trace_rows
from benchmarks.common.fleet import Fleet
from benchmarks.common.routing import router_choices, skewed_shares


class RoutingFiles:
    """Each public method writes one, and returns its picks."""

    def __init__(self, workload, seed):
        self._size, self._seed = workload, seed
        self._random = np.random.default_rng(seed)
        self._shares = skewed_shares(workload.layers, workload.experts, seed)

    def csv(self, path):
        return self._rows(pyarrow.csv.write_csv, path)

    def parquet(self, path):
        return self._rows(pyarrow.parquet.write_table, path)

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
        np.savez(path, ids=(ids := np.stack([each.short().numpy() for each in ids], axis=1)))
        return ids.size

    def stat_dump(self, path):
        import torch  # which would be in the memory of whoever reads the others

        torch.save({"logical_count": torch.from_numpy(counts := self._counts(100))}, path)
        return counts.sum()

    def per_pass_dump(self, path):
        import torch

        counts = self._counts(50)
        records = [{"global_physical_count": torch.from_numpy(each.copy())} for each in counts]
        slots = torch.arange(self._size.experts).repeat(self._size.layers, 1)
        torch.save({"records": records, "last_physical_to_logical_map": slots}, path)
        return counts.sum()

    def _rows(self, write, path):
        """As `moescope sql` gives them."""
        fleet = Fleet(self._size, int(time.time()) - 3600, self._seed)
        rows = trace_rows([fleet.window(span % 4, span // 4) for span in range(self._size.scaled(10))])
        write(rows.drop_columns("model"), path)
        return rows["token_count"].to_numpy().sum()

    def _counts(self, windows):
        shape = (self._size.scaled(windows), *self._shares.shape)
        return self._random.poisson(self._shares * 1000 * self._size.top_k, shape).astype(np.int32)
