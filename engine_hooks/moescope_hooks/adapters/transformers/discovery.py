"""Finds a model's MoE layers and the stacks that run them, or says why it cannot be counted."""

import re
from dataclasses import dataclass

from torch import nn

from moescope_hooks.adapters.transformers.kinds import KINDS
from moescope_hooks.adapters.transformers.layer import MoeLayer, UnsupportedModelError, parameter_names


@dataclass(frozen=True)
class Stack:
    module: nn.Module  # runs its layers once per step, and is given their attention mask
    layers: dict[int, MoeLayer]  # by the model's own layer index


@dataclass(frozen=True)
class MoeLayout:
    stacks: list[Stack]  # one, or an encoder and a decoder
    experts: int


def find_layout(model: nn.Module) -> MoeLayout:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a transformers model, not a {type(model).__name__}")
    name = type(model).__name__
    found = _known_layers(model)
    if unknown := _unknown_kinds(model, list(found)):
        raise UnsupportedModelError(
            f"{name} has MoE layers of a kind that cannot be counted ({', '.join(unknown)}). "
            "Report its routing through moescope_hooks.Recorder instead."
        )
    if not found:
        raise UnsupportedModelError(f"{name} has no Mixture-of-Experts layer, so there is nothing to record.")
    if any(_is_expert_parallel(module) for module in model.modules()):
        raise UnsupportedModelError(f"{name} is split by expert parallelism, which is not supported.")

    parts: dict[str, dict[str, MoeLayer]] = {}
    for path, layer in found.items():
        parts.setdefault(_stack_of(model, path), {})[path] = layer
    if len(parts) > 1 and not _are_encoder_and_decoder(list(parts)):
        raise UnsupportedModelError(
            f"{name} has MoE layers in several parts ({', '.join(part or name for part in parts)}). "
            "Instrument each part under a name of its own."
        )
    sizes = {layer.experts for layer in found.values()}
    if len(sizes) > 1:
        raise UnsupportedModelError(
            f"The layers of {name} differ in their number of experts: {sorted(sizes)}."
        )

    stacks, first = [], 0
    for part, layers in parts.items():  # a decoder's layers are numbered on from its encoder's
        indices, depth = _layer_indices(model, list(layers))
        numbered = {first + index: layer for index, layer in zip(indices, layers.values(), strict=True)}
        stacks.append(Stack(model.get_submodule(part), numbered))
        first += depth
    return MoeLayout(stacks, sizes.pop())


def _known_layers(model: nn.Module) -> dict[str, MoeLayer]:
    found: dict[str, MoeLayer] = {}
    for path, module in model.named_modules():  # parents first
        if not any(_contains(known, path) for known in found):
            layers = (kind(module) for kind in KINDS)
            if layer := next(filter(None, layers), None):
                found[path] = layer
    return found


def _unknown_kinds(model: nn.Module, known: list[str]) -> list[str]:
    """The classes that seem to hold experts, and neither contain a known layer nor are part of one."""
    classes = {
        type(module).__name__
        for path, module in model.named_modules()
        if (hasattr(module, "num_experts") or isinstance(getattr(module, "experts", None), nn.Module))
        and not hasattr(module, "config_class")  # whole models keep the number for their loss
        and not any(_contains(path, other) or _contains(other, path) for other in known)
    }
    return sorted(name for name in classes if not (known and re.search("Router|Gat(e|ing)$", name)))


def _contains(outer: str, inner: str) -> bool:
    return not outer or f"{inner}.".startswith(f"{outer}.")


def _is_expert_parallel(module: nn.Module) -> bool:
    """Such a module keeps the number of its own experts, and a DTensor of everyone's weights."""
    return hasattr(module, "num_experts") and any(
        hasattr(weights, "placements") and weights.ndim == 3 and len(weights) != module.num_experts
        for weights in module.parameters(recurse=False)
    )


def _stack_of(model: nn.Module, path: str) -> str:
    """The innermost module above the numbered layers that takes whole sequences, or else the model itself."""
    path = re.split(r"\.\d+\.", path)[0]
    while path := path.rpartition(".")[0]:
        names = parameter_names(model.get_submodule(path))
        if "attention_mask" in names and ("input_ids" in names or "inputs_embeds" in names):
            break
    return path


def _are_encoder_and_decoder(parts: list[str]) -> bool:
    return [part.rpartition(".")[2] for part in parts] == ["encoder", "decoder"]


def _layer_indices(model: nn.Module, paths: list[str]) -> tuple[list[int], int]:
    """`model.layers.3.mlp.experts` is layer 3. Also returns the number of layers, dense ones included."""
    places = [re.match(r"(.*?)(?:^|\.)(\d+)(?:\.|$)", path) for path in paths]
    indices = [int(place[2]) if place else 0 for place in places]
    if len(set(indices)) < len(indices):
        shared = [path for path, index in zip(paths, indices, strict=True) if indices.count(index) > 1]
        raise UnsupportedModelError(
            f"{type(model).__name__} has several sets of experts in one layer ({', '.join(shared[:2])})."
        )
    return indices, len(list(model.get_submodule(places[0][1]).children())) if places[0] else 1
