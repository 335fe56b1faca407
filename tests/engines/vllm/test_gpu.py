"""CUDA graphs through the real engine. Set VLLM_GPU_PYTHON to a Python with vLLM, moescope and a GPU."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from engines.common import audited, last_windows
from engines.vllm.harness import LOCAL_ONLY
from models import EXPERTS, LAYERS

PYTHON = os.environ.get("VLLM_GPU_PYTHON")


@pytest.mark.skipif(not PYTHON, reason="needs a GPU, and a vLLM for it in VLLM_GPU_PYTHON")
@pytest.mark.parametrize(
    ("mode", "breakable", "sleeps"),
    [("FULL_AND_PIECEWISE", "0", False), ("PIECEWISE", "0", False), ("FULL_AND_PIECEWISE", "1", True)],
)
def test_replays_of_several_sizes_match_vllms_own_record(
    tiny, collector, name, tmp_path, mode, breakable, sleeps
):
    options = {
        "model": str(tiny.folder),
        "served_model_name": name,
        "skip_tokenizer_init": True,
        "dtype": "bfloat16",
        "max_model_len": 128,
        "gpu_memory_utilization": 0.3,
        "enable_sleep_mode": sleeps,
        # The prompts of the largest batch fit none of these, and run eagerly between replays.
        "compilation_config": {"cudagraph_mode": mode, "cudagraph_capture_sizes": [1, 2, 4, 8, 16, 32]},
    }
    environment = {"MOESCOPE_URL": collector.url, "VLLM_USE_BREAKABLE_CUDAGRAPH": breakable}
    subprocess.run(
        [PYTHON, Path(__file__).with_name("on_gpu.py"), json.dumps(options), tmp_path / "routed.json"],
        env=os.environ | LOCAL_ONLY | environment | {"TRITON_INTERPRET": "0"},
        check=True,
        timeout=900,
    )
    unaccounted = {phase: np.zeros((LAYERS, EXPERTS), np.int64) for phase in ("prefill", "decode")}
    for prompt_tokens, routed in json.loads((tmp_path / "routed.json").read_text()):
        for position, ids in enumerate(routed):  # [layers, top_k]
            phase = "prefill" if position < prompt_tokens else "decode"
            np.add.at(unaccounted[phase], (np.arange(LAYERS)[:, None], ids), 1)
    assert unaccounted["decode"].any()
    for row in collector.trace(name):
        unaccounted[row["phase"]][row["layer_idx"], row["expert_idx"]] -= row["token_count"]
    assert not np.any(list(unaccounted.values()))
    assert [window["state"] for window in last_windows(collector, name)] == ["closed"]
    assert min(audited(collector, name, "padding_tokens")) > 0
