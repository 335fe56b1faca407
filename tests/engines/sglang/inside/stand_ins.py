"""What SGLang's wheel lacks on an ordinary CPU. Import this before SGLang."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import torch
from transformers.utils import is_torchvision_available


class AbsentPackages:
    """SGLang always imports these, but a text model on such a CPU calls nothing in them."""

    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("sgl_kernel", "torchvision"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(name=spec.name, __name__=spec.name, __path__=[])

    def exec_module(self, module):
        pass


assert not is_torchvision_available()  # transformers remembers the answer
sys.meta_path.append(AbsentPackages())
sys.modules["sglang.srt.multimodal.exact_gpu_image_preprocess"] = MagicMock()


def experts(layer, hidden_states, picks, _):
    """As the GPU kernels do, and SGLang's own fallback does not, it skips id -1."""
    output = torch.zeros_like(hidden_states)
    for expert, (gate_and_up, down) in enumerate(zip(layer.w13_weight, layer.w2_weight, strict=True)):
        weights = picks.topk_weights.where(picks.topk_ids == expert, 0).sum(1, keepdim=True)
        gate, up = (hidden_states @ gate_and_up.T).chunk(2, dim=1)
        output += (torch.nn.functional.silu(gate) * up) @ down.T * weights
    return output


def patch_kernels():
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
    from sglang.srt.layers.moe import fused_moe_native
    from sglang.srt.mem_cache.pool_host import common

    fused_moe_native.moe_forward_native = experts
    TorchNativeAttnBackend.get_cpu_graph_seq_len_fill_value = lambda _: 1
    torch.cpu.empty_cache = torch.cuda.synchronize = lambda *_: (
        None
    )  # EPLB and drafts call these on any device
    common._cuda_host_register = lambda *_: None  # pinning, for the routed experts that SGLang returns


patch_kernels()
