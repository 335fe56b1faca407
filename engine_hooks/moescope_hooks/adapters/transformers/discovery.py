"""Finds a model's MoE layers by the shape of their calls, not from a list of families."""

import inspect
import re
from dataclasses import dataclass

from torch import nn

# What follows `hidden_states` in the standard experts call. Both tensors are [tokens, top_k].
EXPERTS_CALLS = (["top_k_index", "top_k_weights"], ["router_indices", "routing_weights"])


class UnsupportedModelError(ValueError):
    """The model has no MoE layer, or none that can be counted exactly."""


@dataclass(frozen=True)
class MoeLayout:
    stack: nn.Module  # runs all the layers once per step, and is given the attention mask
    layers: dict[int, nn.Module]  # the experts module of each MoE layer, by the model's own layer index
    experts: int


def find_layout(model: nn.Module) -> MoeLayout:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a transformers model, not a {type(model).__name__}")
    name = type(model).__name__
    found = {path: module for path, module in model.named_modules() if _is_experts(module)}
    if not found:
        raise UnsupportedModelError(_why_none(model))
    if any(getattr(module, "_is_expert_parallel", False) for module in found.values()):
        raise UnsupportedModelError(f"{name} is split by expert parallelism, which is not supported.")

    stacks = {_stack_of(model, path) for path in found}
    if len(stacks) > 1:
        raise UnsupportedModelError(
            f"{name} has MoE layers in several parts ({', '.join(sorted(stacks))}). "
            "Instrument each part under a name of its own."
        )
    sizes = {int(module.num_experts) for module in found.values()}
    if len(sizes) > 1:
        raise UnsupportedModelError(
            f"The layers of {name} differ in their number of experts: {sorted(sizes)}."
        )
    layers = dict(zip(_layer_indices(list(found)), found.values(), strict=True))
    return MoeLayout(model.get_submodule(stacks.pop()), layers, sizes.pop())


def parameter_names(module: nn.Module) -> list[str]:
    """Of the class's `forward`: accelerate and others replace the instance's."""
    return list(inspect.signature(type(module).forward).parameters)[1:]


def _is_experts(module: nn.Module) -> bool:
    return hasattr(module, "num_experts") and parameter_names(module)[1:3] in EXPERTS_CALLS


def _stack_of(model: nn.Module, path: str) -> str:
    """The innermost module above the numbered layers that takes whole sequences, or else the model itself."""
    path = re.split(r"\.\d+\.", path)[0]
    while path := path.rpartition(".")[0]:
        names = parameter_names(model.get_submodule(path))
        if "attention_mask" in names and ("input_ids" in names or "inputs_embeds" in names):
            break
    return path


def _layer_indices(paths: list[str]) -> list[int]:
    """`model.layers.3.mlp.experts` is layer 3. Where the paths do not tell, layers are numbered in order."""
    numbers = [next((int(part) for part in path.split(".") if part.isdigit()), 0) for path in paths]
    return numbers if len(set(numbers)) == len(numbers) else list(range(len(paths)))


def _why_none(model: nn.Module) -> str:
    name = type(model).__name__
    others = {type(module).__name__ for module in model.modules() if hasattr(module, "num_experts")}
    if others := others - {name}:
        return (
            f"{name} does not use the standard experts call (it has {', '.join(sorted(others))}). "
            "Report its routing through moescope_hooks.Recorder instead."
        )
    return f"{name} has no Mixture-of-Experts layer, so there is no routing to record."
