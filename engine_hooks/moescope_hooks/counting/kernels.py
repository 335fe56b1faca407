# mypy: disable-error-code="untyped-decorator"
"""The Triton kernels: one fold for a whole step, and a clock stamp."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

from moescope_hooks.counting import counter, totals
from moescope_hooks.counting.counter import Run

PICKS_PER_PROGRAM = 512

# A kernel can read only globals that are marked constant.
START, END = tl.constexpr(counter.START), tl.constexpr(counter.END)
STATS = tl.constexpr(totals.STATS)
STEPS, UNGATED_STEPS = tl.constexpr(totals.STEPS), tl.constexpr(totals.UNGATED_STEPS)
TIMED_STEPS, TIME_NS = tl.constexpr(totals.TIMED_STEPS), tl.constexpr(totals.TIME_NS)
GATE_SCALE, GATE_LIMIT = tl.constexpr(totals.GATE_SCALE), tl.constexpr(totals.GATE_LIMIT)


def fold(sums: torch.Tensor, run: Run, padding: torch.Tensor | None, stamps: torch.Tensor | None) -> None:
    """Adds the run to the totals `sums` in one launch.

    The table of the layers' pointers travels in the kernel's arguments. A CUDA graph captures those by
    value, so there is no table to upload, and the tensors may be released once the launch is queued.
    """
    tokens, top_k = run.ids[0].shape
    grid = (max(1, triton.cdiv(tokens * top_k, PICKS_PER_PROGRAM)), len(run.ids))
    _fold[grid](
        sums,
        tuple(run.ids),
        tuple(run.gates) or None,
        padding,
        stamps,
        run.first_row,
        tokens * top_k,
        experts=(sums.shape[1] - totals.STATS) // 2,
        top_k=top_k,
        block=PICKS_PER_PROGRAM,
    )


def stamp(stamps: torch.Tensor, row: int, edge: int) -> None:
    _stamp[(1,)](stamps, 2 * row + edge, num_warps=1)


# Not specialised, so that a new batch size never compiles a new kernel in the middle of serving.
@triton.jit(do_not_specialize=["first_row", "picks"], do_not_specialize_on_alignment=["padding"])
def _fold(
    sums: tl.tensor,
    ids_table: tl.tuple,
    gates_table: tl.tuple,
    padding: tl.tensor,
    stamps: tl.tensor,
    first_row: tl.int32,
    picks: tl.int32,
    experts: tl.constexpr,
    top_k: tl.constexpr,
    block: tl.constexpr,
) -> None:
    layer = tl.program_id(1)
    row = first_row + layer
    counts = sums + row * (2 * experts + STATS)

    pick = tl.program_id(0) * block + tl.arange(0, block)
    valid = pick < picks
    if padding is not None:
        valid &= tl.load(padding + pick // top_k, valid, other=1) == 0
    expert = tl.load(_look_up(ids_table, layer) + pick, valid, other=0).to(tl.int64)
    valid &= (expert >= 0) & (expert < experts)
    if gates_table is not None:
        gate = tl.load(_look_up(gates_table, layer) + pick, valid, other=0.0).to(tl.float32)
        valid &= tl.abs(gate) < GATE_LIMIT
        fixed_point = (tl.where(valid, gate, 0.0) * GATE_SCALE).to(tl.int64)
        tl.atomic_add(counts + experts + expert, fixed_point, valid, sem="relaxed")
    tl.atomic_add(counts + expert, 1, valid, sem="relaxed")

    if tl.program_id(0) == 0:
        stats = counts + 2 * experts
        tl.atomic_add(stats + STEPS, 1, sem="relaxed")
        if gates_table is None:
            tl.atomic_add(stats + UNGATED_STEPS, 1, sem="relaxed")
        if stamps is not None:
            start, end = tl.load(stamps + 2 * row + START), tl.load(stamps + 2 * row + END)
            timed = (start > 0) & (end >= start)
            tl.atomic_add(stats + TIMED_STEPS, 1, timed, sem="relaxed")
            tl.atomic_add(stats + TIME_NS, end - start, timed, sem="relaxed")


@triton.jit
def _look_up(table: tl.tuple, index: tl.tensor) -> tl.tensor:
    """`table[index]`. Triton can index a tuple only by a constant."""
    pointer = table[0]
    for position in tl.static_range(1, len(table)):
        pointer = tl.where(index == position, table[position], pointer)
    return pointer


@triton.jit(do_not_specialize=["slot"])
def _stamp(stamps: tl.tensor, slot: tl.int32) -> None:
    tl.store(stamps + slot, globaltimer())
