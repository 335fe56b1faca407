"""The examples of docs/placement.md."""

import json

import numpy as np
import pytest

from manual import example, examples, shell
from support import Collector
from traffic import Traffic


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Collector(tmp_path_factory.mktemp("fleet")) as collector:
        traffic = Traffic(model="deepseek-v3", minutes=2)
        traffic.fill(collector)
        yield collector


def test_the_commands_run_in_order(fleet, tmp_path):
    random = np.random.default_rng(0)
    counts = random.lognormal(12, 0.7, (3, 256))
    for name, grid in (("counts", counts), ("today", counts * random.lognormal(0, 0.3, counts.shape))):
        (tmp_path / f"{name}.json").write_text(json.dumps({"logical_count": grid.round().tolist()}))

    output = shell("".join(examples("placement", "sh", "moescope ")), fleet.data, tmp_path)

    assert "--ep-size 72 --ep-num-redundant-experts 32" in output
    assert "Rebalance" in output
    assert "Buy replicas of" in output
    plans = [json.loads((tmp_path / name).read_text()) for name in ("plan.json", "live.json")]
    assert [np.shape(plan["physical_to_logical_map"]) for plan in plans] == [(3, 288), (5, 8)]
    assert list(json.loads((tmp_path / "tiers.json").read_text())["tiers"]) == ["hot", "warm", "cold"]
    assert (tmp_path / "tiers.csv").read_text().count(",hot,") == 3 * 32


def test_the_request_gets_a_plan_within_its_budget(fleet, tmp_path):
    request = example("placement", "sh", "curl").replace("localhost:4318", fleet.url)

    report = json.loads(shell(request, fleet.data, tmp_path, no_proxy="*"))["report"]

    assert 0 <= report["moves"] <= 500


def test_the_python_example_finds_a_rebalance():
    names = {}

    exec(example("placement", "python"), names)

    assert names["advice"].report.verdict == "rebalance"
    assert names["advice"].report.moves <= 1000
