"""Tiny random models, and a count of their routing that shares no code with the hooks."""

import re
from collections import Counter
from contextlib import contextmanager

import numpy as np
import torch
import transformers

LAYERS, EXPERTS, TOP_K, VOCABULARY = 3, 8, 2, 64
PAD = 0
CACHE = transformers.generation.utils.ALL_CACHE_NAMES[0]  # the argument's name, which differs by version
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": TOP_K,
    "pad_token_id": PAD,
    "bos_token_id": 1,
    "eos_token_id": None,
    "initializer_range": 0.5,  # wide, so that no two experts are close to a tie
}
GROUPED = {"n_routed_experts": EXPERTS, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1}
FAMILIES = {
    "granitemoe": {"num_local_experts": EXPERTS},
    "mixtral": {"num_local_experts": EXPERTS},
    "olmoe": {"num_experts": EXPERTS},
    "qwen3_moe": {"num_experts": EXPERTS},
    "qwen3_next": {
        "num_experts": EXPERTS,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        **dict.fromkeys(["head_dim", "linear_key_head_dim", "linear_value_head_dim"], 8),
    },
    "gpt_oss": {"num_local_experts": EXPERTS, "head_dim": 8},
    "deepseek_v3": GROUPED,
    "glm4_moe": GROUPED,
    "minimax_m2": {"num_local_experts": EXPERTS, "head_dim": 8},
    "dbrx": {
        "d_model": 32,
        "attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": EXPERTS, "moe_top_k": TOP_K},
    },
    "llama4_text": {"num_local_experts": EXPERTS, "head_dim": 8, "intermediate_size_mlp": 32},
}


def built(auto_class, config):
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    for path, bias in model.state_dict().items():
        if path.endswith("e_score_correction_bias"):  # it starts at 0, where it would steer nothing
            bias.uniform_(-0.5, 0.5)
    return model


def tiny_model(family="granitemoe", **options):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | options)
    return built(transformers.AutoModelForCausalLM, config)


def padded_batch(lengths=(7, 3, 5), side="left", device="cpu"):
    ids = torch.randint(
        2, VOCABULARY, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(1)
    )
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = (mask.flip(1) if side == "left" else mask).long()
    return {"input_ids": (ids * mask).to(device), "attention_mask": mask.to(device)}


class RouterLog:
    """What each router returned. The hooks look elsewhere, at what the experts are given."""

    def __init__(self, model):
        self.routers = {
            int(re.search(r"\d+", path)[0]): module
            for path, module in model.named_modules()
            if path.endswith((".router", ".gate"))
        }
        self.choices = {layer: [] for layer in self.routers}

    @contextmanager
    def listening(self):
        handles = [
            router.register_forward_hook(lambda _, __, out, layer=layer: self._note(layer, out))
            for layer, router in self.routers.items()
        ]
        yield self
        for handle in handles:
            handle.remove()

    def _note(self, layer, output):
        if isinstance(output, torch.Tensor):  # DBRX: logits
            weights, ids = output.softmax(dim=1).topk(TOP_K)
            weights = weights / weights.sum(dim=1, keepdim=True)
        elif len(output) == 3:  # (logits, weights, ids), or the reverse in some versions
            ids, weights = output[0 if output[2].is_floating_point() else 2], output[1]
        elif output[1].is_floating_point():  # Llama 4: (scores, logits), of every expert
            ids = output[1].argsort(dim=1, descending=True)[:, :TOP_K]
            weights = output[0].gather(1, ids)
        else:
            weights, ids = output
        self.choices[layer].append((ids.tolist(), weights.tolist()))

    def tally(self, real, layers=LAYERS, experts=EXPERTS):
        """Picks and gate sums, `[layers, experts]`. `real` is `[batch, positions]`, over all the calls."""
        counts, gate_sums = np.zeros((layers, experts), np.int64), np.zeros((layers, experts))
        for layer, calls in self.choices.items():
            position = 0
            for ids, weights in calls:
                length = len(ids) // len(real)
                for token, is_real in enumerate(real[:, position : position + length].flatten().tolist()):
                    for expert, weight in zip(ids[token], weights[token], strict=True):
                        if is_real and expert < experts:
                            counts[layer, expert] += 1
                            gate_sums[layer, expert] += weight
                position += length
            assert position == real.shape[1]
        return counts, gate_sums


def real_inputs(mask, sequences, end_ids=()):
    """Bool `[batch, positions]`: the inputs of `generate()` that a run of each row alone would have had."""
    new = sequences[:, mask.shape[1] : -1]  # the last new token is never fed back
    ended = torch.isin(new, torch.tensor(end_ids, dtype=new.dtype, device=new.device)).cumsum(1) > 0
    return torch.cat([mask.bool(), ~ended], dim=1)


def tokens_by(collector, model, *columns):
    """The tokens that layer 1 has stored, keyed by these columns of `moe_expert_trace`."""
    tokens = Counter()
    for row in collector.trace(model):
        if row["layer_idx"] == 1 and row["token_count"]:
            tokens[tuple(row[column] for column in columns)] += row["token_count"] / TOP_K
    return dict(tokens)
