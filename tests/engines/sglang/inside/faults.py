"""Conditions that the plugin must survive and report, and checks that it has left the engine alone."""

import itertools
import json
import sys
from pathlib import Path

import stand_ins  # noqa: F401
import torch
from sglang.srt.layers.moe import topk
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE


def last_tokens_only():
    """A layout unknown to the plugin: from the third pass on, layer 2 routes only the batch's last token."""
    forward, passes = FusedMoE.forward, itertools.count()

    def trimmed(self, hidden_states, picks):
        if self.layer_id == 2 and next(passes) >= 2:
            forward(self, hidden_states[-1:], topk.StandardTopKOutput(*(tensor[-1:] for tensor in picks)))
        return forward(self, hidden_states, picks)

    FusedMoE.forward = trimmed


def moved_class():
    from sglang.srt.speculative import frozen_kv_mtp_cuda_graph_runner

    del frozen_kv_mtp_cuda_graph_runner.FrozenKVMTPCudaGraphRunner


def moved_attribute():
    del FusedMoE.num_global_routed_experts


def ray_actors():
    """As under --use-ray, the launcher holds actors, in which no plugin runs."""
    from sglang.srt.entrypoints.engine import SchedulerInitResult

    from moescope_hooks.adapters.sglang import hooks

    SchedulerInitResult.scheduler_actors = []
    hooks.SCHEDULER_HOOKS.clear()


def unseen_capture():
    """SGLang captures each MoE layer in a breakable graph, and torch denies it."""
    from sglang.srt.model_executor.runner_backend_utils import breakable_cuda_graph as graphs

    def forward(*args):
        with graphs.enable_breakable_cuda_graph(), graphs.use_breakable_capture_recorder(object()):
            return FusedMoE.forward_impl(*args)

    FusedMoE.forward, torch.cuda.is_current_stream_capturing = forward, lambda: False


def note_shutdown():
    from sglang.srt.managers.scheduler import Scheduler

    Scheduler.handle_shutdown = lambda *_: Path("asked to stop").touch()


def note_hooks():
    """At the end, the launcher writes down what the plugin did to it."""
    from sglang.srt.entrypoints.engine import Engine
    from sglang.srt.plugins.hook_registry import HookRegistry

    shutdown = Engine.shutdown

    def noting(engine):
        modules = [name for name in sys.modules if name.startswith("moescope")]
        Path("hooks.json").write_text(json.dumps({"hooks": list(HookRegistry._hooks), "modules": modules}))
        shutdown(engine)

    Engine.shutdown = noting


def own_experts():
    """As in DBRX, the model has SGLang's router but not its class of experts."""
    from sglang.srt.models import qwen3_moe

    members = {name: member for name, member in vars(FusedMoE).items() if name != "__init__"}

    def build(self, **options):
        self.__dict__ = vars(FusedMoE(**options))

    own = type("OwnExperts", (torch.nn.Module,), members | {"__init__": build})
    qwen3_moe.get_moe_impl_class = lambda _: own
