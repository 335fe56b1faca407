"""Both folds against a plain loop. Without a GPU, the Triton one runs under TRITON_INTERPRET=1."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from moescope_hooks.counting import cpu, totals
from moescope_hooks.counting.counter import Run

TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def triton_fold(sums, run, padding, stamps):
    pytest.importorskip("triton")
    from moescope_hooks.counting import kernels

    def moved(tensor):
        return None if tensor is None else tensor.to(TRITON_DEVICE)

    on_device = moved(sums)
    run = Run(run.first_row, list(map(moved, run.ids)), list(map(moved, run.gates)))
    kernels.fold(on_device, run, moved(padding), moved(stamps))
    sums.copy_(on_device)


both_folds = pytest.mark.parametrize("fold", [cpu.fold, triton_fold], ids=["cpu", "triton"])


def empty_totals(layers, experts):
    return totals.new_totals(layers, experts, torch.device("cpu"))


def plain_loop(sums, run, padding):
    counts, gate_sums, stats = (part.numpy() for part in totals.split(sums))
    for layer, ids in enumerate(run.ids):
        row = run.first_row + layer
        stats[row, totals.STEPS] += 1
        stats[row, totals.UNGATED_STEPS] += not run.gates
        gates = run.gates[layer] if run.gates else torch.zeros(ids.shape)
        for token, picks in enumerate(zip(ids.tolist(), gates.tolist(), strict=True)):
            for expert, gate in zip(*picks, strict=True):
                is_real = padding is None or not padding[token]
                if is_real and 0 <= expert < counts.shape[1] and abs(gate) < 65536:
                    counts[row, expert] += 1
                    gate_sums[row, expert] += int(gate * 2**24)


@st.composite
def steps(draw):
    torch.manual_seed(draw(st.integers(0, 2**32)))
    layers, experts = draw(st.integers(1, 4)), draw(st.sampled_from([1, 5, 32, 256]))
    shape = (layers, draw(st.sampled_from([0, 1, 7, 64, 150])), draw(st.sampled_from([1, 3, 8])))
    spill = draw(st.sampled_from([0, 2]))
    ids = torch.randint(-spill, experts + spill, shape).to(
        draw(st.sampled_from([torch.int64, torch.int32, torch.int16]))
    )
    gates = torch.rand(shape) * 3 - 0.5
    if draw(st.booleans()):
        gates[torch.rand(shape) < 0.1] = draw(st.sampled_from([torch.nan, torch.inf, -torch.inf, 1e30, 0.0]))
    gate_type = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.float16, None]))
    run = Run(draw(st.integers(0, 2)), list(ids), list(gates.to(gate_type)) if gate_type else [])
    padded_share = draw(st.sampled_from([None, 0.0, 0.4, 1.0]))
    return experts, run, None if padded_share is None else torch.rand(shape[1]) < padded_share


@both_folds
@given(steps())
def test_a_fold_equals_a_plain_loop(fold, step):
    experts, run, padding = step
    folded, expected = empty_totals(6, experts), empty_totals(6, experts)
    fold(folded, run, padding, None)
    plain_loop(expected, run, padding)
    assert torch.equal(folded, expected)


def test_the_folds_agree_on_a_long_prefill():
    torch.manual_seed(0)
    ids, gates = torch.randint(0, 256, (3, 9000, 8)), torch.rand(3, 9000, 8).bfloat16()
    padding = torch.rand(9000) < 0.2
    on_cpu, by_triton = empty_totals(3, 256), empty_totals(3, 256)
    cpu.fold(on_cpu, Run(0, list(ids), list(gates)), padding, None)
    triton_fold(by_triton, Run(0, list(ids), list(gates)), padding, None)
    assert torch.equal(on_cpu, by_triton)
    assert totals.split(on_cpu)[0].sum(1).tolist() == [8 * int((~padding).sum())] * 3


@both_folds
def test_an_id_that_only_looks_valid_in_32_bits_is_not_counted(fold):
    sums = empty_totals(1, 4)
    fold(sums, Run(0, [torch.tensor([[2**32 + 1, 2]])]), None, None)
    assert totals.split(sums)[0].tolist() == [[0, 0, 1, 0]]


@both_folds
def test_counts_stay_exact_when_huge(fold):
    sums = empty_totals(1, 2)
    sums[0, 0] = 2**53
    fold(sums, Run(0, [torch.tensor([[0]])]), None, None)
    assert sums[0, 0].item() == 2**53 + 1


@both_folds
def test_only_layers_with_both_stamps_are_timed(fold):
    sums = empty_totals(5, 2)
    stamps = torch.tensor([[1, 9], [2**60, 2**60 + 70], [0, 0], [5, 0], [0, 5]])
    fold(sums, Run(1, [torch.tensor([[0]])] * 4), None, stamps)
    stats = totals.split(sums)[2]
    assert stats[:, totals.TIMED_STEPS].tolist() == [0, 1, 0, 0, 0]
    assert stats[:, totals.TIME_NS].tolist() == [0, 70, 0, 0, 0]


def test_the_kernels_compile_for_real_gpus():
    """The interpreter accepts code that the compiler refuses, and cannot run the clock stamp."""
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run(
        [sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
