"""Plain torch for the compiled CPU kernels that vLLM's official wheel lacks.

The dist-info folder beside this file makes it a vLLM plugin, so that it reaches every worker.
"""

import functools
import importlib
import importlib.util

import torch
import torch.distributed as dist
from torch.nn import functional
from triton.runtime import interpreter


@functools.cache
def install():
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
    from vllm.model_executor.layers.fused_moe.experts import cpu_moe
    from vllm.v1.sample.ops import topk_topp_sampler

    torch.library.define("_C::init_cpu_memory_env", "(int[] nodes) -> ()")
    torch.library.impl("_C::init_cpu_memory_env", "default", lambda nodes: None)
    torch.library.define("_C::silu_and_mul", "() -> ()")  # vLLM 0.30 looks it up, and then runs plain torch
    convert = interpreter._implicit_cvt  # Triton's interpreter cannot take bool arguments
    interpreter._implicit_cvt = lambda value: convert(int(value) if isinstance(value, bool) else value)
    ops = importlib.import_module(
        "vllm._cpu_ops" if importlib.util.find_spec("vllm._cpu_ops") else "vllm._custom_ops"
    )
    ops.cpu_attn_get_scheduler_metadata = lambda **_: torch.empty(0)
    # Only warm-up runs ask for top-k or top-p sampling.
    topk_topp_sampler.apply_top_k_top_p_cpu = lambda logits, *_, **__: logits
    ops.cpu_attn_reshape_and_cache = write_cache
    ops.cpu_attention_with_kv_cache = attend
    cpu_moe.cpu_prepack_moe_weight = lambda weight, _: weight
    cpu_moe.CPUUnquantizedExperts.apply = apply_experts
    CpuCommunicator.all_gatherv = all_gatherv
    CpuCommunicator.reduce_scatterv = reduce_scatterv


def write_cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    """The caches are `[blocks, heads, block size, head size]`."""
    for row, slot in enumerate(slot_mapping[: len(key)].tolist()):
        if slot >= 0:
            block, place = divmod(slot, key_cache.shape[2])
            key_cache[block, :, place] = key[row]
            value_cache[block, :, place] = value[row]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **_):
    output.zero_()  # for the padding rows
    starts = query_start_loc.tolist()
    for start, end, length, blocks in zip(starts, starts[1:], seq_lens.tolist(), block_table, strict=False):
        if start == end or length == 0:
            continue
        positions = torch.arange(length)
        block_size = key_cache.shape[2]
        places = blocks[positions // block_size].long(), slice(None), positions % block_size
        output[start:end] = functional.scaled_dot_product_attention(
            *(rows.movedim(0, 1) for rows in (query[start:end], key_cache[places], value_cache[places])),
            attn_mask=positions <= torch.arange(length - (end - start), length)[:, None],
            scale=scale,
            enable_gqa=True,
        ).movedim(0, 1)


def run_experts(hidden_states, w1, w2, gates, ids, expert_map):
    """`expert_map` turns ids into this rank's own, or -1."""
    if expert_map is not None:
        ids = expert_map[ids.long()]
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for expert, (gate_and_up, down) in enumerate(zip(w1, w2, strict=True)):
        chosen = ids == expert
        rows = slice(None) if torch.compiler.is_compiling() else chosen.any(1)
        gate, up = (hidden_states[rows] @ gate_and_up.T).chunk(2, dim=1)
        total[rows] += (functional.silu(gate) * up) @ down.T * (gates * chosen)[rows].sum(1, keepdim=True)
    return total.to(hidden_states.dtype)


def apply_experts(_, *, output, hidden_states, w1, w2, topk_weights, topk_ids, expert_map, **__):
    output.copy_(run_experts(hidden_states, w1, w2, topk_weights, topk_ids, expert_map))


def all_gatherv(group, tensors, dim=0, sizes=None):
    gathered = [None] * group.world_size
    dist.all_gather_object(gathered, tensors, group=group.cpu_group)
    return [torch.cat(parts) for parts in zip(*gathered, strict=True)]


def reduce_scatterv(group, rows, dim=0, sizes=None):
    total = rows.clone()
    dist.all_reduce(total, group=group.cpu_group)
    return total.split(sizes)[group.rank_in_group]
