"""Reading and importing each format, beside the bare library call that only loads it and checks nothing.

Usage: python benchmarks/files.py [FOLDER ...]     Files in the folders are timed too.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

from harness import collector, medians, row, skewed_shares, table
from moescope_collector.cli import importing
from moescope_collector.cli.options import collector as find_collector
from moescope_collector.files import read_routing
from moescope_collector.files.windows import Naming

LAYERS, EXPERTS, TOP_K = 58, 256, 8
LOADERS = {
    ".pt": ("torch.load", lambda path: torch.load(path, weights_only=True)),
    ".npz": ("numpy.load", lambda path: dict(np.load(path))),
    ".json": ("json.load", lambda path: json.loads(path.read_bytes())),
    ".csv": ("pyarrow.csv", pyarrow.csv.read_csv),
    ".parquet": ("pyarrow.parquet", pq.read_table),
}
random = np.random.default_rng(0)


def counts(windows):
    return random.poisson(skewed_shares(LAYERS, EXPERTS) * 8192, (windows, LAYERS, EXPERTS)).astype(np.int32)


def rows(windows):
    """As `moescope sql` gives them for a fleet that is timed."""
    picks = counts(windows)
    window, layer, expert = np.nonzero(picks)
    picks = picks[window, layer, expert]
    times = ((int(time.time()) - 10 * (windows - window)) * 1000).astype("M8[ms]")
    columns = {
        "timestamp": times,
        "model": pa.repeat("bench", len(picks)),
        "layer_idx": layer,
        "expert_idx": expert,
    }
    figures = {"gate_score": random.random(len(picks), np.float32), "latency_us": picks * 0.125}
    return pa.table(columns | {"token_count": picks} | figures)


def write_files(folder):
    """Two sizes of each, to show that time grows with the file and no faster."""
    (folder / "logical_count.json").write_text(json.dumps({"logical_count": counts(1)[0].tolist()}))
    for passes in (250, 1000):
        torch.save({"logical_count": torch.from_numpy(counts(passes))}, folder / f"stat, {passes} passes.pt")
    records = [{"global_physical_count": torch.from_numpy(each.copy())} for each in counts(500)]
    slot_map = torch.arange(EXPERTS).repeat(LAYERS, 1)
    torch.save(
        {"records": records, "last_physical_to_logical_map": slot_map}, folder / "per_pass, 500 passes.pt"
    )
    for windows in (500, 2000):
        times = time.time() - 10 * np.arange(windows)[::-1]
        np.savez(folder / f"counts, {windows} windows.npz", counts=counts(windows), timestamps=times)
    for tokens in (25_000, 100_000):
        ids = random.integers(0, EXPERTS, (tokens, LAYERS, 1), np.uint8) + np.arange(TOP_K, dtype=np.uint8)
        np.savez(folder / f"ids, {tokens} tokens.npz", ids=ids)
    for windows in (25, 100):
        trace = rows(windows)
        pyarrow.csv.write_csv(trace, folder / f"rows, {windows} windows.csv")
        pq.write_table(trace, folder / f"rows, {windows} windows.parquet")
    for times in (5000, 20_000):  # each row is a window, and a span to roll up
        layer, expert = random.integers(0, [LAYERS, EXPERTS], (times, 2)).T
        times_s = np.linspace(time.time() - 10 * 86_400, time.time(), times).round()
        thin = pa.table(
            {"timestamp": times_s.astype(int), "layer": layer, "expert": expert, "tokens": expert + 1}
        )
        pyarrow.csv.write_csv(thin, folder / f"thin, {times} rows over 10 days.csv")


def main(folders):
    with tempfile.TemporaryDirectory() as scratch, collector():
        write_files(Path(scratch))
        client, names = find_collector(), (f"bench-{number}" for number in itertools.count())
        table(
            "Files of 58 x 256", "File", "MB", "Library", "Load, ms", "Read, ms", "Read / load", "Import, s"
        )
        for folder in (scratch, *folders):
            for path in sorted(
                Path(folder).rglob("*"), key=lambda path: (path.suffix, path.name[:3], path.stat().st_size)
            ):
                if path.suffix not in LOADERS:
                    continue
                library, load = LOADERS[path.suffix]
                load_s, read_s = medians(
                    lambda load=load, path=path: load(path),
                    lambda path=path: read_routing(path, max_spans=64),
                    rounds=3,
                    clock=time.process_time,
                )
                started = time.perf_counter()
                importing.send(client, importing.prepare(path, None, Naming(next(names)))[0])
                import_s = time.perf_counter() - started
                times = (
                    f"{load_s * 1000:.1f}",
                    f"{read_s * 1000:.1f}",
                    f"{read_s / load_s:.1f}x",
                    f"{import_s:.2f}",
                )
                row(path.name, f"{path.stat().st_size / 1e6:.1f}", library, *times)
    print("\nLoad and read are CPU time. Import is wall time, from the file to the finished rollups.")


if __name__ == "__main__":
    main(sys.argv[1:])
