"""The examples on hooks and queries run as written. Those of the other pages run with their own tests."""

import re
import subprocess
import sys
import time

import numpy as np
import pytest

from models import padded_batch, tiny_model
from moescope_schema.window import Placement
from support import ROOT, environment, make_window


def blocks(language):
    pages = [ROOT / "README.md", *(ROOT / "docs" / f"{page}.md" for page in ("queries", "transformers"))]
    return [
        block
        for page in pages
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def run_example(collector, script):
    env = environment(collector.data, MOESCOPE_URL=collector.url)
    subprocess.run([sys.executable, ROOT / "examples" / script], env=env, check=True)


@pytest.mark.filterwarnings("ignore:.*max_length")
@pytest.mark.parametrize("code", blocks("python"), ids=lambda _: "")
def test_python_blocks_record_routing(collector, name, code, monkeypatch):
    monkeypatch.setenv("MOESCOPE_URL", collector.url)
    exec(code.replace("my-model", name), {"hf_model": tiny_model(), "inputs": padded_batch()})
    assert collector.trace(name)


def test_sql_blocks_find_routing(collector, name):
    placement = Placement(time.time_ns() - 10**10, 2, np.zeros(1, np.uint16), np.array([[0, 1]], np.int32))
    collector.send(make_window(name, [[1, 2]], placements=(placement,)))
    collector.http.get("/api/routing")  # which waits for the rollups
    assert [bool(collector.rows(query.replace("deepseek-v3", name))) for query in blocks("sql")] == [True] * 6


def test_the_hand_written_moe_is_counted(collector):
    run_example(collector, "own_moe.py")
    assert collector.counts("own-moe", 4, 8).sum(axis=1).tolist() == [100 * 30 * 2] * 4


@pytest.mark.parametrize(
    ("script", "query", "answer"),
    [
        (
            "serving.py",
            "sum(token_count), uniq(request_id) FROM moe_expert_trace WHERE model = 'serving'",
            [26, 3],
        ),
        (
            "capacity.py",
            "sum(token_count + dropped_count), max(token_count), min(latency_is_measured) "
            "FROM moe_expert_trace WHERE model = 'capacity'",
            [40, 8, True],
        ),
        (
            "image_patches.py",
            "min(tokens), min(picks) >= 32 FROM moe_layer_audit WHERE model = 'patches'",
            [32, 1],
        ),
        (
            "training.py",
            "sum(tokens), min(aux_loss) > 0.5 FROM moe_router_stats WHERE model = 'training'",
            [1280, 1],
        ),
    ],
    ids=lambda value: value if str(value).endswith(".py") else "",
)
def test_the_other_examples_record_what_they_say(collector, script, query, answer):
    run_example(collector, script)
    assert [list(row.values()) for row in collector.rows(f"SELECT {query}")] == [answer]


def test_a_window_built_from_the_specification_alone_is_stored(collector):
    run_example(collector, "send_window.py")
    rows = collector.trace("by-hand")
    assert collector.counts("by-hand", 5, 4)[3:].tolist() == [[5, 0, 3, 2], [1, 1, 4, 4]]
    assert (rows[0]["gate_score"], rows[0]["latency_us"], rows[-1]["latency_us"]) == (0.6, 100, None)
