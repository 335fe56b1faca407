"""Takes the real launches through Triton's compiler and ptxas, with no GPU. Run by test_folds.py."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from moescope_hooks.counting import kernels, totals
from moescope_hooks.counting.counter import Run

compiled = []


class CompileOnly:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return lambda *args, **kwargs: compiled.append(self.kernel.warmup(*args, grid=grid, **kwargs))


def pretend_gpu(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)


def fold(layers, tokens, id_type=torch.int64, bare=False):
    ids = [torch.zeros((tokens, 8), dtype=id_type) for _ in range(layers)]
    gates = [] if bare else [torch.zeros((tokens, 8), dtype=torch.bfloat16) for _ in range(layers)]
    padding = None if bare else torch.zeros(tokens, dtype=torch.bool)
    kernels.fold(sums, Run(0, ids, gates), padding, None if bare else stamps)
    return compiled[-1]


kernels._fold, kernels._stamp = CompileOnly(kernels._fold), CompileOnly(kernels._stamp)
sums = totals.new_totals(58, 256, torch.device("cpu"))
stamps = torch.zeros((58, 2), dtype=torch.int64)

for capability in (80, 90):  # A100 and H100
    pretend_gpu(capability)
    whole_step = fold(58, tokens=1)
    assert whole_step.asm["cubin"]
    assert "ld.local" not in whole_step.asm["ptx"], "the pointer table must stay in registers"
    assert all(fold(58, tokens) is whole_step for tokens in (3, 16, 4096)), "a batch size recompiled"
    assert fold(1, tokens=5, id_type=torch.int32, bare=True).asm["cubin"]
    kernels.stamp(stamps, 0, 1)
    assert "%globaltimer" in compiled[-1].asm["ptx"]
