"""The kinds of MoE layer. Each is a function that describes a module, or returns None if it is another."""

import threading
from typing import Any

import torch

from moescope_hooks.adapters.classes import is_a
from moescope_hooks.adapters.transformers.layer import (
    MoeLayer,
    Picks,
    Probe,
    UnsupportedModelError,
    parameter_names,
)

# What follows `hidden_states` in the standard experts call. Both tensors are [tokens, top_k].
STANDARD_CALLS = (["top_k_index", "top_k_weights"], ["router_indices", "routing_weights"])

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def standard(experts: Any) -> MoeLayer | None:
    """An experts module that is handed the ids and weights, as in nearly every family."""
    names = parameter_names(experts)
    count = getattr(experts, "num_experts", None) or getattr(experts, "num_routed_experts", None)
    if not count or names[1:3] not in STANDARD_CALLS:
        return None

    def read(args: Args, kwargs: Kwargs, _: Any) -> Picks:
        if len(args) > 2:
            return args[1:3]
        return args[1] if len(args) > 1 else kwargs[names[1]], kwargs[names[2]]

    def read_without_skips(*call: Any) -> Picks:
        """A pick that runs no expert comes with a weight of 0, or with an id past the real ones."""
        ids, gates = read(*call)
        return ids.masked_fill((gates == 0) | (ids >= count), -1), gates

    if is_a(experts, "LongcatFlashExperts", "ZayaExperts"):
        return MoeLayer(int(count), [Probe(experts, read_without_skips, timed=True)])
    return MoeLayer(int(count), [Probe(experts, read, timed=True, is_given_picks=True)])


def llama4(block: Any) -> MoeLayer | None:
    """The router returns a score per expert, and a chosen one's can underflow to the 0 of the others."""
    if not is_a(block, "Llama4TextMoe"):
        return None
    top_k = block.top_k

    def read(_: Args, __: Kwargs, output: Any) -> Picks:
        scores, logits = output  # [tokens, experts]
        ids = logits.detach().topk(top_k, dim=1).indices  # the router's own call, so ties fall alike
        return ids, scores.detach().gather(1, ids)

    return MoeLayer(block.num_experts, [Probe(block.router, read), Probe(block.experts, timed=True)])


def switch(block: Any) -> MoeLayer | None:
    """The experts get a one-hot row per token, which is empty if the chosen expert was full."""
    if not is_a(block, "SwitchTransformersSparseMLP"):
        return None
    logits = _Logits(block.router)

    def read(args: Args, *_: Any) -> Picks:
        hidden_states, one_hot, gates = args  # [tokens, hidden], [tokens, 1, experts], [tokens, 1]
        # The router chooses after this rounding, which can make ties that the logits do not have.
        ids = logits.take().softmax(dim=1).to(hidden_states.dtype).argmax(dim=1, keepdim=True)
        return ids, gates, one_hot.sum(dim=2) == 0

    experts = block.experts
    each_timed = [Probe(experts[f"expert_{e}"], timed=True, expert=e) for e in range(experts.num_experts)]
    return MoeLayer(experts.num_experts, [logits.probe, Probe(experts, read, timed=True), *each_timed])


def nllb_moe(block: Any) -> MoeLayer | None:
    """The router picks two. Only its last step, which weighs them, is told which of them found room."""
    if not is_a(block, "NllbMoeSparseMLP"):
        return None
    router = block.router
    if router.second_expert_policy != "all" or router.normalize_router_prob_before_dropping:
        raise UnsupportedModelError(
            "NllbMoeTop2Router shows which picks it drops only with second_expert_policy='all' and "
            "normalize_router_prob_before_dropping=False."
        )
    logits = _Logits(router)

    def read(args: Args, _: Kwargs, weights: Any) -> Picks:
        probabilities, first_kept, second_kept = args  # [tokens, experts]
        first = probabilities.argmax(dim=1, keepdim=True)
        second = logits.take().scatter(1, first, -torch.inf).argmax(dim=1, keepdim=True)
        ids = torch.cat([first, second], dim=1)
        lost = torch.stack([first_kept, second_kept], dim=1).sum(dim=2) == 0
        is_full = (first_kept + second_kept).sum(dim=0) >= router.expert_capacity  # [experts]
        dropped = lost & is_full[ids]
        # The other lost picks are of tokens that the router took for padding.
        return ids.masked_fill(lost & ~dropped, -1), torch.stack([w.detach() for w in weights], 1), dropped

    weighing = Probe(router, read, method="normalize_router_probabilities")
    # No expert is timed on its own: transformers gives every pick to the modules of experts 0 and 1.
    return MoeLayer(block.num_experts, [logits.probe, weighing, Probe(block.experts, timed=True)])


def fused_gpt_oss(block: Any) -> MoeLayer | None:
    """gpt-oss in MXFP4 or under the MegaBlocks hub kernel, where the standard call is never made."""
    experts: Any = getattr(block, "experts", None)
    is_mxfp4 = is_a(experts, "Mxfp4GptOssExperts")
    is_kernelized = "MegaBlocksMoeMLP" in getattr(block.forward, "__qualname__", "")
    if not is_mxfp4 and not is_kernelized:
        return None
    if getattr(experts, "_is_hooked", False):
        raise UnsupportedModelError(f"{type(experts).__name__} is split over ranks, which is not supported.")
    chooses_by_device = is_a(block, "Mxfp4GptOssMLP")

    def read_megablocks(args: Args, *_: Any) -> Picks | None:
        """The kernel keeps its ids to itself. It makes them by the router's own steps, so run those."""
        if not (is_kernelized or (chooses_by_device and args[0].device.type in ("cpu", "xpu"))):
            return None
        with torch.no_grad():
            _, gates, ids = block.router.forward(args[0].flatten(0, -2))
        return ids, gates

    def read_triton(args: Args, *_: Any) -> Picks:
        """These kernels sort the picks by expert, and `dst_indx` says where each one went."""
        _, routing, gather = args[:3]
        places = gather.dst_indx.view(-1, routing.n_expts_act)  # [tokens, top_k]
        ids = torch.searchsorted(routing.expt_hist.cumsum(0), places, right=True)
        return ids, routing.gate_scal.detach()[places]

    probes = [Probe(block, read_megablocks, timed=True)]
    if is_mxfp4:
        method = "forward_routed" if hasattr(experts, "forward_routed") else "__call__"
        probes.append(Probe(experts, read_triton, method))
    return MoeLayer(experts.num_experts, probes)


KINDS = (standard, llama4, switch, nllb_moe, fused_gpt_oss)


class _Logits:
    """Keeps what a router's classifier returned, for a later probe of the same layer and thread."""

    def __init__(self, router: Any) -> None:
        self._thread = threading.local()
        self.probe = Probe(router.classifier, self._keep)

    def _keep(self, _: Args, __: Kwargs, logits: torch.Tensor) -> None:
        self._thread.logits = logits.detach().flatten(0, -2)

    def take(self) -> torch.Tensor:
        """`[tokens, experts]`"""
        logits: torch.Tensor = self._thread.logits
        self._thread.logits = None
        return logits
