"""Has SGLang's own recorder watch the picks in `<folder>/picks.npz`, and dump them once in each mode."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import stand_ins  # noqa: F401
import torch
from sglang.srt.eplb import expert_distribution
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_context

folder = Path(sys.argv[1])
with np.load(folder / "picks.npz") as arrays:
    slot_map, passes = torch.from_numpy(arrays["slot_map"]), torch.from_numpy(arrays["slots"])
layers, slots = slot_map.shape
layout = SimpleNamespace(
    num_layers=layers,
    num_physical_experts=slots,
    num_local_physical_experts=slots,
    num_logical_experts=int(slot_map.max()) + 1,
    physical_to_logical_map=slot_map,
    ep_size=1,
)
torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", world_size=1, rank=0)
expert_distribution.get_device = lambda: "cpu"
expert_distribution.get_eplb_group = lambda: None

for mode in ("stat", "stat_approx", "per_pass", "per_token"):
    os.environ["SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR"] = str(folder / mode)
    options = {"moe_a2a_backend": "deepep", "deepep_mode": "normal"} if mode == "stat_approx" else {}
    with get_context().override_server_args(
        device="cpu",
        expert_distribution_recorder_mode=mode,
        expert_distribution_recorder_buffer_size=1000,
        chunked_prefill_size=64,
        **options,
    ):
        recorder = expert_distribution.ExpertDistributionRecorder.init_new(layout, rank=0)
        recorder.start_record()
        for number, picked in enumerate(passes):  # [layers, tokens, top_k]
            tokens = torch.arange(picked.shape[1])
            batch = SimpleNamespace(
                input_ids=tokens,
                positions=tokens,
                extend_seq_lens_cpu=None if number else [len(tokens)],
                forward_mode=ForwardMode.DECODE if number else ForwardMode.EXTEND,
            )
            with recorder.with_forward_pass(number + 1, batch):
                for layer in range(1, layers):  # the first is dense
                    with recorder.with_current_layer(layer):
                        recorder.on_select_experts(picked[layer])
                        received = picked[layer].flatten().bincount(minlength=slots)
                        recorder.on_deepep_dispatch_normal(received.tolist(), received, None, received)
        recorder.stop_record()
        recorder.dump_record()
