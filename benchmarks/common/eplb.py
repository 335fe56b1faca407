"""The planner's baseline: EPLB, as vLLM or SGLang ships it, and how plans are scored."""

import importlib
import itertools
import sys
import types
from pathlib import Path

import torch

from moescope_schema.balance import even_slot_loads, gpu_loads

ENGINES = Path(__file__).parents[2] / ".engines"
POLICIES = {"vllm/distributed/eplb/policy": "default", "sglang/srt/eplb/eplb_algorithms": "deepseek"}


def find_eplb(folder=None):
    """The engine's name and a function like `place`, or None. By default, it looks under .engines.

    It imports the policy's own files, but not the engine around them, which needs a GPU's packages.
    """
    installed = [*sorted(ENGINES.glob("*/lib/*/site-packages"), reverse=True), *ENGINES.glob("*")]
    for (inside, name), place in itertools.product(POLICIES.items(), [folder] if folder else installed):
        if (place / inside).is_dir():
            sys.modules["engine_policy"] = package = types.ModuleType("engine_policy")
            package.__path__ = [str(place / inside)]
            engine = inside.partition("/")[0]
            return engine, _caller(engine, importlib.import_module(f"engine_policy.{name}"))
    return None


def peaks(counts, plan, gpus):
    """`[layers]`: the busiest GPU's load over the mean."""
    loads = gpu_loads(even_slot_loads(counts, plan), gpus)
    return loads.max(axis=1) / loads.mean(axis=1)


def excess(counts, plan, gpus):
    return peaks(counts, plan, gpus).mean() - 1


def _caller(engine, policy):
    def eplb(counts, gpus, slots, nodes=1, groups=1, current=None):
        load = torch.from_numpy(counts)
        if engine == "sglang":
            return policy.rebalance_experts(load, slots, groups, nodes, gpus, nodes > 1)[0].numpy()
        stats = policy.EplbStats(load, slots, groups, nodes, gpus)
        old = None if current is None else torch.from_numpy(current)
        return policy.DefaultEplbPolicy().rebalance_experts(stats, old).numpy()

    return eplb
