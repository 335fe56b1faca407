"""Takes the real launches through Triton's compiler and ptxas, with no GPU. Run by test_folds.py."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from moescope_hooks.counting import kernels
from moescope_hooks.counting.run import Picks, Run, Tokens
from moescope_hooks.counting.totals import Shape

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


def fold(shape, picks, *, padded=True, is_map=False, start=0):
    """`start` is every number that may change from step to step."""
    picks = Picks(*(None if each is None else each[start:] for each in picks))
    run = Run.like(picks, start, is_map, start)
    run.ids, run.gates, run.dropped = (
        [] if each is None else [each] * (shape.layers - start) for each in picks
    )
    padding = torch.zeros(20_000, dtype=torch.bool)[start:] if padded else None
    sums = shape.split(torch.zeros(shape.size(1), dtype=torch.int64))
    words, stamps = torch.zeros(4, dtype=torch.int32), torch.zeros(2, dtype=torch.int64)
    kernels.fold(shape, sums, words, run, Tokens(padding, words, start), stamps, start)
    assert compiled[-1].asm["cubin"]
    return compiled[-1]


def new_picks(tokens, width, *types):
    return Picks(*(torch.zeros((tokens, width), dtype=dtype) for dtype in types))


kernels._fold, kernels._stamp = CompileOnly(kernels._fold), CompileOnly(kernels._stamp)

for capability in (80, 90):  # A100 and H100
    pretend_gpu(capability)
    deepseek = Shape(58, 256, buckets=64, shared_experts=1)
    whole_step = fold(deepseek, new_picks(1, 9, torch.int32, torch.bfloat16))
    assert "ld.local" not in whole_step.asm["ptx"], "the pointer table must stay in registers"
    for tokens, start in ((3, 1), (32, 16), (4096, 3)):
        picks = new_picks(tokens, 9, torch.int32, torch.bfloat16)
        assert fold(deepseek, picks, start=start) is whole_step, "a new batch recompiled the fold"
    fold(Shape(1, 8, 6), new_picks(5, 1, torch.int16), padded=False)
    fold(Shape(2, 8, 6, slots=12), new_picks(5, 2, torch.int64, torch.float32, torch.bool))
    fold(Shape(2, 1024, 6), new_picks(5, 1025, torch.int32, torch.float16), is_map=True)
    kernels.stamp(torch.zeros(2, dtype=torch.int64), 1)
    assert "%globaltimer" in compiled[-1].asm["ptx"]
