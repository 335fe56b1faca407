"""Both folds against a plain loop. Without a GPU, the Triton one runs under TRITON_INTERPRET=1."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moescope_hooks.counting import cpu_fold
from moescope_hooks.counting import totals as layout
from moescope_hooks.counting.clock import Timing
from moescope_hooks.counting.cpu import CpuCounter
from moescope_hooks.counting.run import Picks, Run, Tokens
from moescope_hooks.counting.totals import Shape

TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Case:
    shape: Shape
    ids: torch.Tensor  # [layers, tokens, width], as are the next two
    gates: torch.Tensor = None
    dropped: torch.Tensor = None
    padding: torch.Tensor = None
    buckets: list = None  # of the batch's tokens
    bucket: int = 0
    first_token: int = 0
    first_row: int = 0
    is_map: bool = False
    placement: torch.Tensor = None
    timing: Timing = None
    start: int = 0  # what every total is before the fold

    def new_totals(self):
        return np.full(self.shape.size(self.shape.buckets), self.start, np.int64)

    def run(self, hold):
        tensors = (self.ids, self.gates, self.dropped)
        like = Picks(*(None if each is None else each[0] for each in tensors))
        run = Run.like(like, self.first_row, self.is_map, self.first_token)
        run.ids, run.gates, run.dropped = ([] if each is None else list(map(hold, each)) for each in tensors)
        return run

    def description(self):
        return torch.tensor([-1] if self.buckets is None else [len(self.buckets), *self.buckets]).int()

    def slots(self):
        return torch.zeros((self.shape.layers, 0)).int() if self.placement is None else self.placement


def on_the_cpu(case):
    flat, run = case.new_totals(), case.run(CpuCounter(case.shape).hold)
    tokens = Tokens(case.padding, None if case.buckets is None else case.description(), case.bucket)
    cpu_fold.fold(case.shape, case.shape.split(flat), case.slots().numpy(), run, tokens, case.timing)
    return case.shape.split(flat)


def by_triton(case):
    pytest.importorskip("triton")
    from moescope_hooks.counting import kernels

    def moved(tensor):
        return None if tensor is None else tensor.to(TRITON_DEVICE)

    flat = moved(torch.from_numpy(case.new_totals()))
    tokens = Tokens(moved(case.padding), moved(case.description()), case.bucket)
    stamps = moved(
        case.timing.stamps if case.timing else torch.zeros((case.shape.layers, 2), dtype=torch.int64)
    )
    kernels.fold(
        case.shape, case.shape.split(flat), moved(case.slots()), case.run(moved), tokens, stamps, layout.EAGER
    )
    return case.shape.split(flat.cpu().numpy())


both_folds = pytest.mark.parametrize("fold", [on_the_cpu, by_triton])


def plain_loop(case):
    totals = case.shape.split(case.new_totals())
    layers, tokens, _ = case.ids.shape
    described = [case.bucket] * tokens if case.buckets is None else case.buckets[case.first_token :]
    real = [t for t in range(min(tokens, len(described))) if case.padding is None or not case.padding[t]]
    gates = torch.zeros(case.ids.shape) if case.gates is None else case.gates
    dropped = torch.zeros(case.ids.shape) if case.dropped is None else case.dropped
    for layer in range(layers):
        row = case.first_row + layer
        stats = totals.stats[row]
        stats[layout.EAGER + layout.STEPS] += bool(real)
        stats[layout.UNGATED_STEPS] += bool(real) and case.gates is None
        for token in real:
            picks = [each[layer, token].tolist() for each in (case.ids, gates, dropped)]
            if case.is_map or set(picks[0]) != {-1}:
                stats[layout.TOKENS] += 1
                count_token(case, totals, row, described[token], *picks)
        stats[layout.PADDING_TOKENS] = tokens - stats[layout.TOKENS]
    return totals


def count_token(case, totals, row, bucket, ids, gates, dropped):
    shape, stats, cells = case.shape, totals.stats[row], totals.cells[bucket, row]
    for column, (slot, gate, is_dropped) in enumerate(zip(ids, gates, dropped, strict=True)):
        if not 0 <= slot < shape.ids:
            stats[layout.SKIPPED_PICKS] += slot == -1 and not case.is_map
            stats[layout.INVALID_IDS] += not -1 <= slot < shape.ids + shape.shared_experts
            continue
        stats[layout.REPEATED_IDS] += slot in ids[:column] and not case.is_map
        expert = int(case.placement[row, slot]) if shape.slots else slot
        if expert == -1:
            stats[layout.INVALID_IDS] += 1
        elif not abs(gate) < 65536:
            stats[layout.NON_FINITE_GATES] += 1
        elif is_dropped:
            cells[layout.DROPS, expert] += 1
        else:
            cells[layout.PICKS, expert] += 1
            cells[layout.GATE_SUM, expert] += int(gate * 2**24)
            if shape.slots:
                totals.slot_counts[row, slot] += 1


@st.composite
def cases(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    torch.manual_seed(draw(st.integers(0, 2**32)))
    experts = one_of(1, 5, 32, 256)
    shape = Shape(5, experts, buckets=6, shared_experts=one_of(0, 1), slots=one_of(0, 0, experts + 3))
    size = (one_of(1, 3), one_of(0, 1, 7, 64, 150), one_of(1, 3, 8))
    wider = (*size[:2], size[2] + one_of(0, 1))  # engines slice shared experts' columns off
    spill = one_of(0, 2)
    ids = torch.randint(-spill, shape.ids + spill, wider).to(one_of(torch.int64, torch.int32, torch.int16))
    if one_of(False, True):
        ids[torch.rand(size[:2]) < 0.2] = -1
    gates = torch.rand(wider) * 3 - 0.5
    if one_of(False, True):
        gates[torch.rand(wider) < 0.1] = one_of(torch.nan, torch.inf, -torch.inf, 1e30, 0.0)
    gate_type, padded_share = (
        one_of(torch.float32, torch.bfloat16, torch.float16, None),
        one_of(0, 0.4, 0.99, 1),
    )
    return Case(
        shape,
        ids[..., : size[2]],
        gates.to(gate_type)[..., : size[2]] if gate_type else None,
        dropped=one_of(None, None, torch.rand(size) < 0.3),
        padding=one_of(None, torch.rand(size[1]) < padded_share),
        buckets=one_of(None, torch.randint(6, (one_of(0, 5, size[1], 200),)).tolist()),
        bucket=one_of(0, 2),
        first_token=one_of(0, 3),
        first_row=one_of(0, 2),
        is_map=one_of(False, False, True),
        placement=torch.randint(-1, experts, (5, shape.slots)).int() if shape.slots else None,
    )


@both_folds
@settings(max_examples=150)
@given(cases())
def test_a_fold_equals_a_plain_loop(fold, case):
    np.testing.assert_equal(vars(fold(case)), vars(plain_loop(case)))


def test_the_folds_agree_on_a_long_prefill():
    torch.manual_seed(0)
    ids, gates = torch.randint(0, 256, (2, 5000, 8)), torch.rand(2, 5000, 8).bfloat16()
    case = Case(Shape(2, 256, 6), ids, gates, padding=torch.rand(5000) < 0.2, buckets=[1] * 4000 + [4] * 1000)
    totals = on_the_cpu(case)
    np.testing.assert_equal(vars(totals), vars(by_triton(case)))
    assert totals.cells[:, :, layout.PICKS].sum((0, 2)).tolist() == [8 * int((~case.padding).sum())] * 2


def test_long_layers_are_exact_however_few_bytes_their_ids_need():
    torch.manual_seed(0)
    ranges = [(0, 200), (0, 300), (0, 400), (-2, 300), (2**16 - 1, 2**16 + 9)]
    ids = torch.stack([torch.randint(*each, (1024, 8)) for each in ranges])
    for layers in (slice(1), slice(3), slice(5)):
        case = Case(Shape(5, 300, 6, slots=300), ids[layers], placement=torch.randint(300, (5, 300)).int())
        assert isinstance(case.run(CpuCounter(case.shape).hold).ids[0], np.ndarray)
        np.testing.assert_equal(vars(on_the_cpu(case)), vars(plain_loop(case)))


@pytest.mark.parametrize("picks", [2**8, 2**17 - 1, 2**17, 2**20])
def test_a_count_and_a_gate_sum_that_share_an_integer_never_spill_into_each_other(picks):
    """Every pick goes to one expert, with the largest gate below each power of two."""
    ids = torch.zeros((1, picks, 1), dtype=torch.int32)
    for gate in [sign * (2**power - 2 ** (power - 24)) for power in range(-4, 10) for sign in (1, -1)]:
        cell = on_the_cpu(Case(Shape(1, 1, 6), ids, torch.full(ids.shape, gate))).cells[0, 0, :, 0]
        assert cell.tolist() == [picks, picks * int(gate * 2**24), 0]


@both_folds
def test_a_step_counts_when_only_its_last_token_is_real(fold):
    case = Case(
        Shape(1, 4, 6), torch.zeros((1, 1500, 1), dtype=torch.int64), padding=torch.arange(1500) < 1499
    )
    assert fold(case).stats[0, [layout.EAGER + layout.STEPS, layout.TOKENS]].tolist() == [1, 1]


@both_folds
def test_an_id_that_only_looks_valid_in_fewer_bits_is_not_counted(fold):
    totals = fold(Case(Shape(1, 4, 6), torch.tensor([[[2**32 + 2, 2**16 + 2, 2]]])))
    assert totals.cells[0, 0, layout.PICKS].tolist() == [0, 0, 1, 0]
    assert totals.stats[0, [layout.INVALID_IDS, layout.REPEATED_IDS]].tolist() == [2, 0]


@both_folds
def test_counts_stay_exact_when_huge(fold):
    totals = fold(Case(Shape(1, 2, 6), torch.tensor([[[0]]]), start=2**53))
    assert totals.cells[0, 0, layout.PICKS].tolist() == [2**53 + 1, 2**53]


@both_folds
def test_only_layers_with_both_stamps_are_timed(fold):
    stamps = torch.tensor([[1, 9], [2**60, 2**60 + 70], [0, 0], [5, 0], [0, 5]])
    case = Case(Shape(5, 2, 6), torch.zeros((4, 1, 1), dtype=torch.int64), first_row=1, timing=Timing(stamps))
    columns = [layout.EAGER + layout.TIMED_STEPS, layout.EAGER + layout.TIME_NS]
    assert fold(case).stats[:, columns].tolist() == [[0, 0], [1, 70], [0, 0], [0, 0], [0, 0]]
    assert not fold(replace(case, padding=torch.tensor([True]))).stats[:, columns].any()


def test_the_kernels_compile_for_real_gpus():
    """The interpreter accepts code that the compiler refuses, and cannot run the clock stamp."""
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run(
        [sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
