"""Starts SGLang in its own environment, and reads back what it and the collector say."""

import base64
import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from engines.common import notices
from support import ROOT

PYTHON = ROOT / ".engines/sglang-1.0/bin/python"
INSIDE = Path(__file__).with_name("inside")
EXPERTS, TOP_K, NEW_TOKENS = 8, 2, 4
PROMPTS = {
    f"tenant={tenant};{length}": list(range(3 * length, 4 * length))
    for tenant, length in [("acme", 5), ("zeta", 21), ("acme", 2), ("zeta", 11), ("acme", 8)]
}
SAMPLING = {"max_new_tokens": NEW_TOKENS, "temperature": 0, "ignore_eos": True}
CPU_OPTIONS = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "grammar_backend": "none",
    "max_total_tokens": 1024,
    "log_level": "warning",
}
# So that a request runs each of its tokens but the last exactly once, as SGLang's routed experts assume.
EXACT_OPTIONS = {
    "enable_return_routed_experts": True,
    "disable_radix_cache": True,
    "disable_overlap_schedule": True,
}


def loopback_environment(folder):
    """SGLang looks for no address, and its ranks meet in a file: their TCP store would listen widely."""
    return {
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/ranks",
        "HF_HUB_OFFLINE": "1",
    }


def cpu_environment(folder, ranks=1):
    cpu = {
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_CPU_OMP_THREADS_BIND": "|".join("0" * ranks),  # only checked, on a CPU without AMX
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TRITON_INTERPRET": "1",
        "TORCH_COMPILE_DISABLE": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(PYTHON.parents[1] / "bytecode"),
    }
    return loopback_environment(folder) | cpu


def generation(prompts, **options):
    return {"input_ids": list(prompts.values()), "rid": list(prompts), "sampling_params": SAMPLING} | options


def save_model(folder, config_class, **options):
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 512}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    torch.manual_seed(0)
    config = config_class(**sizes | heads | {"initializer_range": 0.2} | options)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{word}": word for word in range(128)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1").save_pretrained(folder)
    return folder


class Run(NamedTuple):
    replies: list
    log: str
    folder: Path

    @property
    def tokens(self):
        return [reply["output_ids"] for reply in self.replies]

    @property
    def messages(self):
        return notices(self.log)

    def tally(self, *, is_draft=False):
        """`(layer, ids, gates)` of each token, from the `tally` condition."""
        entries = map(json.loads, (self.folder / "tally.jsonl").read_text().splitlines())
        return [
            (entry["layer"], ids, gates)
            for entry in entries
            if entry["is_draft"] == is_draft
            for ids, gates in zip(entry["ids"], entry["gates"], strict=True)
        ]


class Engines:
    def __init__(self, folders):
        self._folders = folders
        self._process = subprocess.Popen(
            [PYTHON, INSIDE / "jobs.py"],
            env=os.environ | cpu_environment(folders.mktemp("engines")),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, batches, environment, conditions, options):
        folder = self._folders.mktemp("engine")
        ranks = options.get("tp_size", 1) * options.get("pp_size", 1) * options.get("dp_size", 1)
        port = random.randrange(10_000, 20_000)  # SGLang takes some above it, so not where clients get theirs
        job = {
            "folder": str(folder),
            "environment": cpu_environment(folder, ranks) | environment,
            "conditions": conditions,
            "options": CPU_OPTIONS | {"port": port, "watchdog_timeout": 120} | options,
            "batches": batches,
        }
        print(json.dumps(job), file=self._process.stdin, flush=True)
        assert "finished\n" in iter(self._process.stdout.readline, "")
        log = (folder / "log").read_text()
        assert (folder / "replies.json").exists(), log[-6000:]
        return Run(json.loads((folder / "replies.json").read_text()), log, folder)

    def close(self):
        self._process.communicate(timeout=60)


def returned_picks(replies, layers):
    """Picks by request, tenant, phase, layer and expert, from the logical ids that SGLang itself returns."""
    picks = Counter()
    for meta in (reply["meta_info"] for reply in replies):
        tokens = meta["prompt_tokens"] + meta["completion_tokens"] - 1
        ids = np.frombuffer(base64.b64decode(meta["routed_experts"]), np.int32).reshape(tokens, -1, TOP_K)
        tenant = meta["id"].removeprefix("tenant=").partition(";")[0]
        for token, layer, column in np.ndindex(tokens, ids.shape[1], TOP_K):
            if layer in layers:
                phase = "prefill" if token < meta["prompt_tokens"] else "decode"
                picks[meta["id"], tenant, phase, layer, int(ids[token, layer, column])] += 1
    return picks


def stored_picks(collector, model, key=("request_id", "tenant", "phase", "layer_idx", "expert_idx")):
    picks = Counter()
    for row in collector.trace(model):
        picks[tuple(row[column] for column in key)] += row["token_count"]
    return +picks


def assert_stored(collector, model, tally):
    """Counts and gate weights. Higher ids are of shared and zero experts."""
    picks, weights = Counter(), Counter()
    for layer, ids, gates in tally:
        for expert, gate in zip(ids, gates, strict=True):
            if expert < EXPERTS:
                picks[layer, expert] += 1
                weights[layer, expert] += gate
    assert picks
    assert stored_picks(collector, model, ("layer_idx", "expert_idx")) == picks
    stored = Counter()
    for row in collector.trace(model):
        stored[row["layer_idx"], row["expert_idx"]] += row["token_count"] * row["gate_score"]
    assert dict(stored) == pytest.approx(dict(weights), rel=0.01)
