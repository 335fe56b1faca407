"""Starts real vLLM engines, in environments of their own, on the CPU."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from engines.common import notices
from support import ROOT, free_port, wait_until

INSIDE = Path(__file__).parent / "inside"
LOCAL_ONLY = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
ON_THE_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join(map(str, [INSIDE, ROOT / "engine_hooks", ROOT / "schema"])),
    # Compiling vLLM's source anew would double the time of every start.
    "PYTHONDONTWRITEBYTECODE": "",
}
OPTIONS = {
    "dtype": "float32",  # so that the makeup of a batch does not change its answers
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "kv_cache_memory_bytes": 2**27,
    "gpu_memory_utilization": 0.1,
    "max_model_len": 128,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 18,  # longer prompts are prefilled in chunks
    "enable_prefix_caching": False,
}


def python_of(version):
    return ROOT / ".engines" / f"vllm-{version}" / "bin" / "python"


@dataclass
class Run:
    answers: dict  # by request id: prompt, tokens, text, routed
    logs: list  # by rank

    def notices(self, rank=0):
        return notices(self.logs[rank])


class Engines:
    """One version of vLLM, ready to start an engine in a few seconds."""

    def __init__(self, version, folders):
        self.version = version
        self._folders = folders
        self._process = subprocess.Popen(
            [python_of(version), INSIDE / "jobs.py"],
            env=os.environ
            | LOCAL_ONLY
            | ON_THE_CPU
            | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CACHE_ROOT": str(folders.mktemp("cache"))},
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def run(self, model, *prompts, environment, conditions=(), new_tokens=4, **options):
        """`prompts` holds a dict of prompts by request id for each data-parallel rank."""
        folder = self._folders.mktemp("run")
        ranks_per_engine = options.get("tensor_parallel_size", 1) * options.get("pipeline_parallel_size", 1)
        ranks = ranks_per_engine * len(prompts)
        if ranks > 1:
            options |= {
                "distributed_executor_backend": "external_launcher",
                "data_parallel_size": len(prompts),
            }
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
        job = {
            "folder": str(folder),
            "ranks": ranks,
            "ranks_per_engine": ranks_per_engine,
            "prompts": prompts,
            "new_tokens": new_tokens,
            "conditions": conditions,
            "environment": meeting | environment,
            "options": OPTIONS | {"model": str(model)} | options,
        }
        print(json.dumps(job), file=self._process.stdin, flush=True)
        wait_until(lambda: (folder / "done").exists() or self._process.poll() is not None, seconds=600)
        assert (folder / "done").exists(), "vLLM could not be imported"
        logs = [(folder / f"{rank}.log").read_text() for rank in range(ranks)]
        answers = {}
        for rank, log in enumerate(logs):
            assert (folder / f"{rank}.json").exists(), log[-6000:]
            answers |= json.loads((folder / f"{rank}.json").read_text())
        return Run(answers, logs)
