"""The examples of docs/import.md."""

import torch

from manual import example, examples, shell
from moescope_collector.files import read_routing
from support import Collector


def test_a_dump_is_read_planned_imported_and_saved_again(tmp_path):
    counts = torch.randint(1, 1000, (5, 2, 256), generator=torch.Generator().manual_seed(0))
    torch.save({"logical_count": counts}, tmp_path / "dump.pt")

    with Collector(tmp_path / "data") as collector:
        output = shell("".join(examples("import", "sh")), collector.data, tmp_path)

    assert "Imported my-dump" in output
    assert (tmp_path / "plan.json").exists()
    assert read_routing(tmp_path / "trace.parquet").counts.tolist() == counts.tolist()


def test_ids_are_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}

    exec(example("import", "python"), names)

    assert names["history"].counts.sum() == 4
