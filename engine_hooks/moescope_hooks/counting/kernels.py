# mypy: disable-error-code="untyped-decorator"
"""The Triton kernels: one fold for a whole step, and a clock stamp."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

from moescope_hooks.counting import buckets, clock, totals
from moescope_hooks.counting.run import Run, Tokens, address_of
from moescope_hooks.counting.totals import Shape, Totals

PICKS_PER_PROGRAM = 512

# A kernel can read only globals that are marked constant.
const = tl.constexpr
START, END, IGNORED = const(clock.START), const(clock.END), const(buckets.IGNORED)
STATS, STEPS, UNGATED_STEPS = const(totals.STATS), const(totals.STEPS), const(totals.UNGATED_STEPS)
TIMED_STEPS, TIME_NS = const(totals.TIMED_STEPS), const(totals.TIME_NS)
TOKENS, PADDING_TOKENS = const(totals.TOKENS), const(totals.PADDING_TOKENS)
SKIPPED_PICKS, INVALID_IDS = const(totals.SKIPPED_PICKS), const(totals.INVALID_IDS)
NON_FINITE_GATES, REPEATED_IDS = const(totals.NON_FINITE_GATES), const(totals.REPEATED_IDS)
PLANES, PICKS = const(totals.PLANES), const(totals.PICKS)
GATE_SUM, DROPS = const(totals.GATE_SUM), const(totals.DROPS)
GATE_SCALE, GATE_LIMIT, NO_PICK = const(totals.GATE_SCALE), const(totals.GATE_LIMIT), const(totals.NO_PICK)


def fold(
    shape: Shape,
    sums: Totals[torch.Tensor],
    placement: torch.Tensor,
    run: Run,
    tokens: Tokens,
    stamps: torch.Tensor,
    lane: int,
) -> None:
    """Adds the run to the totals in one launch. `tokens` must have a description.

    The table of the layers' pointers travels in the kernel's arguments. A CUDA graph captures those by
    value, so there is no table to upload, and the tensors may be released once the launch is queued.
    """
    rows, width = run.shape
    if not rows:
        return
    columns = triton.next_power_of_2(width)
    block = max(1, PICKS_PER_PROGRAM // columns)
    tables = (run.ids, run.gates, run.dropped)
    _fold[triton.cdiv(rows, block), len(run.ids)](
        sums.cells,
        sums.stats,
        sums.slot_counts if shape.slots else None,
        placement if shape.slots else None,
        *(_addresses(table, shape.layers) for table in tables),
        *(table[0].stride(0) if table else 0 for table in tables),
        tokens.padding,
        tokens.description,
        tokens.bucket,
        run.first_token,
        rows,
        run.first_row,
        stamps,
        lane,
        ids_type=_element(run.types[0]),
        gates_type=_element(run.types[1]),
        layers=shape.layers,
        experts=shape.experts,
        id_count=shape.ids,
        shared_experts=shape.shared_experts,
        is_map=run.is_map,
        width=width,
        columns=columns,
        block=block,
    )


def _addresses(table: list[torch.Tensor], layers: int) -> tuple[int, ...] | None:
    """As odd numbers: Triton would ask the driver about each pointer, and recompile for each alignment."""
    addresses = tuple([2 * address_of(tensor) + 1 for tensor in table])
    if len(addresses) > 1:  # or it would recompile for each length
        addresses += addresses[:1] * (layers - len(addresses))
    return addresses or None


def _element(dtype: torch.dtype | None) -> tl.dtype | None:
    return getattr(tl, str(dtype).removeprefix("torch.")) if dtype else None


def stamp(stamps: torch.Tensor, index: int) -> None:
    _stamp[(1,)](stamps, index, num_warps=1)


# Not specialised, so that a new batch never compiles a new kernel in the middle of serving.
@triton.jit(
    do_not_specialize=[
        *("ids_stride", "gates_stride", "dropped_stride"),
        *("bucket", "first_token", "tokens", "first_row", "lane"),
    ],
    do_not_specialize_on_alignment=["padding"],
)
def _fold(
    cells: tl.tensor,
    stats: tl.tensor,
    slot_counts: tl.tensor,
    placement: tl.tensor,
    ids_table: tl.tuple,
    gates_table: tl.tuple,
    dropped_table: tl.tuple,
    ids_stride: tl.int32,
    gates_stride: tl.int32,
    dropped_stride: tl.int32,
    padding: tl.tensor,
    description: tl.tensor,
    bucket: tl.int32,
    first_token: tl.int32,
    tokens: tl.int32,
    first_row: tl.int32,
    stamps: tl.tensor,
    lane: tl.int32,
    ids_type: tl.constexpr,
    gates_type: tl.constexpr,
    layers: tl.constexpr,
    experts: tl.constexpr,
    id_count: tl.constexpr,
    shared_experts: tl.constexpr,
    is_map: tl.constexpr,
    width: tl.constexpr,
    columns: tl.constexpr,
    block: tl.constexpr,
) -> None:
    layer = tl.program_id(1)
    row = first_row + layer
    stats += row * STATS
    token = (tl.program_id(0) * block + tl.arange(0, block)).to(tl.int64)[:, None]  # [block, 1]
    column = tl.arange(0, columns)[None, :]
    own_bucket = _buckets(token, tokens, padding, description, bucket, first_token)
    is_real = own_bucket != IGNORED
    present = is_real & (column < width)  # [block, columns], as are the masks below

    ids_row = _look_up(ids_table, layer, ids_type) + token * ids_stride
    ids = tl.load(ids_row + column, present, other=0).to(tl.int64)
    sound = present & (ids >= 0) & (ids < id_count)
    invalid = present & ((ids < NO_PICK) | (ids >= id_count + shared_experts))
    if not is_map:
        skipped = present & (ids == NO_PICK)
        is_real &= tl.sum(skipped.to(tl.int32), axis=1, keep_dims=True) < width  # engines mark padding so
        _count(stats + SKIPPED_PICKS, skipped & is_real)
        repeated = tl.zeros((block, columns), tl.int1)
        for earlier in range(width - 1):
            repeated |= (column > earlier) & (
                ids == tl.load(ids_row + earlier, is_real, other=0).to(tl.int64)
            )
        _count(stats + REPEATED_IDS, repeated & sound)
    _count(stats + TOKENS, is_real)
    _count(stats + PADDING_TOKENS, (token < tokens) & ~is_real)

    expert = ids
    if placement is not None:
        expert = tl.load(placement + row * id_count + ids, sound, other=0).to(tl.int64)
        invalid |= expert == NO_PICK
        sound &= expert != NO_PICK
    _count(stats + INVALID_IDS, invalid)
    if gates_table is not None:
        gate_at = _look_up(gates_table, layer, gates_type) + token * gates_stride + column
        gate = tl.load(gate_at, sound, other=0.0).to(tl.float32)
        is_finite = tl.abs(gate) < GATE_LIMIT
        _count(stats + NON_FINITE_GATES, ~is_finite)
        sound &= is_finite

    cell = cells + (own_bucket * layers + row) * (PLANES * experts) + expert
    if dropped_table is not None:
        dropped_at = _look_up(dropped_table, layer, tl.int8) + token * dropped_stride + column
        dropped = tl.load(dropped_at, sound, other=0) != 0
        tl.atomic_add(cell + DROPS * experts, 1, dropped, sem="relaxed")
        sound &= ~dropped
    tl.atomic_add(cell + PICKS * experts, 1, sound, sem="relaxed")
    if gates_table is not None:
        fixed_point = (tl.where(sound, gate, 0.0) * GATE_SCALE).to(tl.int64)
        tl.atomic_add(cell + GATE_SUM * experts, fixed_point, sound, sem="relaxed")
    if placement is not None:
        tl.atomic_add(slot_counts + row * id_count + ids, 1, sound, sem="relaxed")

    if tl.program_id(0) == 0:
        # A step of only padding is no step. The first block nearly always settles that.
        found = tl.max(own_bucket)
        seen = tl.full((), block, tl.int32)
        while (found == IGNORED) & (seen < tokens):
            found = tl.max(_buckets(token + seen, tokens, padding, description, bucket, first_token))
            seen += block
        if found != IGNORED:
            _add_step(stats, stats + lane, stamps + 2 * row, gates_table is None)


@triton.jit
def _buckets(
    token: tl.tensor,
    tokens: tl.int32,
    padding: tl.tensor,
    description: tl.tensor,
    bucket: tl.int32,
    first_token: tl.int32,
) -> tl.tensor:
    """Each token's bucket, as `Tokens.buckets` gives it."""
    is_real = token < tokens
    if padding is not None:
        is_real &= tl.load(padding + token, is_real, other=1) == 0
    described = tl.load(description)
    place = first_token + token
    own_bucket = tl.load(description + 1 + place, is_real & (place < described), other=IGNORED)
    return tl.where(is_real & (described < 0), tl.where(described == -1, bucket, -1 - described), own_bucket)


@triton.jit
def _add_step(stats: tl.tensor, lane: tl.tensor, stamps: tl.tensor, is_ungated: tl.constexpr) -> None:
    tl.atomic_add(lane + STEPS, 1, sem="relaxed")
    if is_ungated:
        tl.atomic_add(stats + UNGATED_STEPS, 1, sem="relaxed")
    start, end = tl.load(stamps + START), tl.load(stamps + END)
    timed = (start > 0) & (end >= start)
    tl.atomic_add(lane + TIMED_STEPS, 1, timed, sem="relaxed")
    tl.atomic_add(lane + TIME_NS, end - start, timed, sem="relaxed")


@triton.jit
def _count(total: tl.tensor, found: tl.tensor) -> None:
    count = tl.sum(found.to(tl.int32))
    tl.atomic_add(total, count.to(tl.int64), count > 0, sem="relaxed")


@triton.jit
def _look_up(table: tl.tuple, index: tl.tensor, element: tl.constexpr) -> tl.tensor:
    """`table[index]` as a pointer. Triton can index a tuple only by a constant."""
    address = table[0]
    for position in tl.static_range(1, len(table)):
        address = tl.where(index == position, table[position], address)
    return (address.to(tl.int64) >> 1).to(tl.pointer_type(element))


@triton.jit(do_not_specialize=["index"])
def _stamp(stamps: tl.tensor, index: tl.int32) -> None:
    tl.store(stamps + index, globaltimer())
