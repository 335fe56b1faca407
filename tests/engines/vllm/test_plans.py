"""vLLM's own loader reads what `moescope plan` writes. No model that takes the file runs on a CPU."""

import json
import os
import subprocess

import numpy as np

from engines.vllm.harness import LOCAL_ONLY, ON_THE_CPU, python_of
from support import make_window

LOAD = """
import json, sys
from vllm.distributed.eplb import initial_placement

plan = initial_placement.load(sys.argv[1])
rows = [plan.row(layer, num_logical=16, num_physical=20, world=4).tolist() for layer in (3, 4)]
print(json.dumps([plan.num_redundant_experts(16, 4), rows]))
"""


def test_a_plan_from_telemetry_loads_as_an_initial_placement(collector, name, tmp_path):
    counts = np.random.default_rng(0).integers(1, 1000, (2, 16))
    collector.send(make_window(name, counts, layer_ids=np.uint16([3, 4])))
    files = ("--out", str(tmp_path / "plan.json"), "--vllm-out", str(tmp_path / "plan.npz"))
    assert collector.run("plan", "--model", name, "--gpus", "4", "--slots", "20", *files).returncode == 0

    loaded = subprocess.check_output(
        [python_of("0.36"), "-c", LOAD, tmp_path / "plan.npz"],
        env=os.environ | LOCAL_ONLY | ON_THE_CPU,
        text=True,
        timeout=300,
    )

    plan = json.loads((tmp_path / "plan.json").read_text())["physical_to_logical_map"]
    assert json.loads(loaded.splitlines()[-1]) == [4, plan[3:]]
