"""The example of docs/hooks.md, and the programs in examples/ that it links to."""

import re
import runpy

import pytest

from manual import example, page
from moescope_hooks.options import Options
from support import ROOT

# Each program's model, the view that shows what it does, and the values there.
PROGRAMS = {
    "own_moe.py": (
        "own-moe",
        "moe_layer_audit",
        {"uniq(layer_idx)": 4, "sum(picks)": 4 * 100 * 30 * 2, "min(latency_us) > 0": 1},
    ),
    "serving.py": ("serving", "moe_expert_trace", {"sum(token_count)": 26, "uniq(request_id)": 3}),
    "capacity.py": (
        "capacity",
        "moe_expert_trace",
        {"sum(token_count + dropped_count)": 40, "max(token_count)": 8, "min(latency_is_measured)": True},
    ),
    "image_patches.py": ("patches", "moe_layer_audit", {"min(tokens)": 32, "min(picks) >= 32": 1}),
    "training.py": ("training", "moe_router_stats", {"sum(tokens)": 1280, "min(aux_loss) > 0.5": 1}),
}


@pytest.fixture(autouse=True)
def collector_url(collector, monkeypatch):
    monkeypatch.setenv("MOESCOPE_URL", collector.url)


def test_recording_a_model_of_ones_own(name, select):
    exec(example("hooks", "python").replace("my-model", name), {})
    assert select("layer_idx, phase, sum(token_count)") == [(layer, "prefill", 64) for layer in range(4)]


@pytest.mark.parametrize("program", re.findall(r"\(\.\./examples/(.+?)\)", page("hooks")))
def test_a_program_records_what_it_says(collector, program):
    model, view, values = PROGRAMS[program]
    runpy.run_path(ROOT / "examples" / program)
    (row,) = collector.rows(f"SELECT {', '.join(values)} FROM {view} WHERE model = '{model}'")
    assert list(row.values()) == list(values.values())


def test_every_option_is_explained():
    table = page("hooks").split("## Options")[1].split("##")[0]
    assert [option for option in Options.__optional_keys__ if f"`{option}`" not in table] == []
