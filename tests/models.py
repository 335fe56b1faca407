"""Tiny random models, and a count of their routing that shares no code with the hooks."""

from contextlib import contextmanager

import numpy as np
import torch
import transformers

LAYERS, EXPERTS, TOP_K, VOCABULARY = 3, 8, 2, 64
PAD = 0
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
FAMILIES = {
    "granitemoe": {"num_local_experts": EXPERTS},
    "mixtral": {"num_local_experts": EXPERTS},
    "olmoe": {"num_experts": EXPERTS},
    "qwen3_moe": {"num_experts": EXPERTS},
    "gpt_oss": {"num_local_experts": EXPERTS, "head_dim": 8},
    "deepseek_v3": {"n_routed_experts": EXPERTS, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1},
}


def tiny_model(family="granitemoe", **options):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | options)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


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
            int(path.split(".")[2]): module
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
        # (logits, weights, ids), or the reverse in some versions
        ids, weights = output[0 if output[2].is_floating_point() else 2], output[1]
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
