"""`Recorder`, into a real collector."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.distributed.tensor import DTensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from moescope_hooks import Recorder
from moescope_hooks.counting import cpu

PICKS = torch.tensor([[0, 1], [1, 2]])
GATES = torch.tensor([[0.75, 0.25], [0.5, 0.5]])


@pytest.fixture
def recorder(collector, name):
    with Recorder(model=name, layers=2, experts=4, top_k=2, endpoint=collector.url) as recorder:
        yield recorder


@pytest.fixture
def stored(collector, name, recorder):
    def close_and_read():
        recorder.close()
        return collector.counts(name, 2, 4).tolist()

    return close_and_read


def test_counts_gates_and_time_reach_sql(collector, name, recorder, device):
    with recorder.step(), recorder.timed(0):  # a GPU's first step is never timed
        recorder.record(0, PICKS[:0].to(device))
    started = time.perf_counter()
    with recorder.step():
        recorder.record(1, PICKS.to(device), GATES.to(device))
        with recorder.timed(1):
            time.sleep(0.05)
    elapsed_us = (time.perf_counter() - started) * 1e6
    recorder.close()
    rows = collector.trace(name)
    assert [(row["layer_idx"], row["token_count"], row["gate_score"]) for row in rows] == [
        (1, 1, 0.75),
        (1, 2, 0.375),
        (1, 1, 0.5),
    ]
    layer_us = sum(row["latency_us"] for row in rows)
    assert 45_000 < layer_us < elapsed_us
    assert [row["latency_us"] / layer_us for row in rows] == pytest.approx([0.25, 0.5, 0.25])


def test_unknown_gates_and_time_are_null(collector, name, recorder):
    recorder.record(0, PICKS)
    recorder.record(1, PICKS, GATES)
    recorder.close()
    unknown = {
        (row["layer_idx"], row["gate_score"] is None, row["latency_us"]) for row in collector.trace(name)
    }
    assert unknown == {(0, True, None), (1, False, None)}


def test_layers_may_come_in_any_order_shape_and_number(recorder, stored, device):
    picks = PICKS.to(device)
    with recorder.step():
        recorder.record(1, picks.int())
        recorder.record(0, picks[None])  # [batch, sequence, top_k]
        recorder.record(1, torch.cat([picks, picks + 1], dim=1)[:, 2:])  # not contiguous
        recorder.record(0, picks[:0])
        recorder.record(0, [[3, 3]], [[0.5, 0.5]])
    assert stored() == [[1, 2, 1, 2], [1, 3, 3, 1]]


def test_a_step_is_one_fold(recorder, stored, monkeypatch):
    folds, fold = [], cpu.fold
    monkeypatch.setattr(cpu, "fold", lambda *args: (folds.append(args), fold(*args)))
    with recorder.step():
        for layer in range(2):
            recorder.record(layer, PICKS, GATES)
    assert (stored(), len(folds)) == ([[1, 2, 1, 0]] * 2, 1)


def test_a_cpu_model_may_reuse_its_buffer(recorder, stored):
    buffer = torch.zeros((1, 2), dtype=torch.int64)
    with recorder.step():
        recorder.record(0, buffer)
        recorder.record(1, buffer.fill_(3))
    assert stored() == [[2, 0, 0, 0], [0, 0, 0, 2]]


def test_long_steps_of_several_threads_keep_their_own_copies(recorder, stored):
    def serve(expert):
        ids = torch.tensor([expert, (expert + 1) % 4]).repeat(100_001, 1)
        for _ in range(1 + expert):
            with recorder.step():
                for layer in range(2):
                    recorder.record(layer, ids, torch.ones(ids.shape))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
    assert stored() == [[100_001 * steps for steps in (5, 3, 5, 7)]] * 2


def test_a_cpu_model_may_reuse_its_padding(recorder, stored):
    padding = torch.tensor([True, False])
    for layer in range(2):
        with recorder.step(padding=padding.logical_not_()):
            recorder.record(layer, PICKS)
    assert stored() == [[1, 1, 0, 0], [0, 1, 1, 0]]


def test_folds_that_the_sender_does_not_get_to_stay_few(recorder, stored):
    for _ in range(1000):
        recorder.record(0, PICKS)
    (counter,) = recorder._ledger.counters.values()
    assert len(counter._queue) <= cpu.MAX_QUEUED_FOLDS
    assert stored()[0] == [1000, 2000, 1000, 0]


def test_inference_mode_and_autograd_mix(recorder, stored):
    with torch.inference_mode():
        recorder.record(0, PICKS.clone(), GATES.clone())
    recorder.record(0, PICKS, GATES.clone().requires_grad_() * 1)
    assert stored()[0] == [2, 4, 2, 0]


def test_threads_keep_their_own_steps_while_windows_are_cut(collector, name):
    def serve(padded):
        for _ in range(300):
            with recorder.step(padding=torch.tensor([padded, not padded])):
                time.sleep(0)
                recorder.record(0, PICKS, GATES)

    with (
        Recorder(model=name, layers=1, experts=4, endpoint=collector.url, window_s=0.005) as recorder,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(serve, [True, True, True, False]))
    assert collector.counts(name, 1, 4).tolist() == [[300, 1200, 900, 0]]


def test_a_step_that_raises_is_not_counted_and_its_error_passes(recorder, stored):
    def out_of_memory():
        with recorder.step():
            recorder.record(0, PICKS)
            raise MemoryError

    with pytest.raises(MemoryError):
        out_of_memory()
    recorder.record(1, PICKS)
    assert stored() == [[0, 0, 0, 0], [1, 2, 1, 0]]


@pytest.mark.parametrize(
    ("arguments", "padding", "cause"),
    [
        ((7, PICKS), None, "layer 7 is not one of"),
        ((0, GATES), None, "must be integers"),
        ((0, PICKS[:, :1]), None, "must be [tokens, 2]"),
        ((0, PICKS, GATES[:1]), None, "gate_weights is [1, 2]"),
        ((0, PICKS.to("meta")), None, "only CPUs and NVIDIA GPUs"),
        ((0, PICKS), torch.tensor([True]), "padding has 1 tokens"),
        ((0, PICKS), torch.tensor([1, 0]), "padding must be bool"),
    ],
)
def test_misuse_is_reported_once_and_never_raised(recorder, stored, messages, arguments, padding, cause):
    recorder.record(1, PICKS)
    for _ in range(3):
        with recorder.step(padding=padding):
            recorder.record(*arguments)
    assert stored() == [[0, 0, 0, 0], [1, 2, 1, 0]]
    (message,) = messages()
    assert cause in message
    assert cause in str(recorder.fault)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": ""}, "must not be empty"),
        ({"layers": 0}, "number of layers"),
        ({"layers": [3, 3]}, "a layer twice"),
        ({"experts": 0}, "experts must be"),
        ({"top_k": 5}, "top_k must be from 1 to 4"),
        ({"window_s": 0}, "window_s must be"),
        ({"gpu_id": -1}, "gpu_id must be"),
        ({"gpu_id": {1: -1}}, "gpu_id must be"),
        ({"rank": 2, "ranks": 2}, "rank must be from 0 to 1"),
        ({"role": "mtp"}, "role must be one of target, draft"),
        ({"sample_rate": 5}, "sample_rate must be from 0 to 1"),
        ({"max_buckets": 2}, "max_buckets must be from 6"),
        ({"slots": 3}, "slots must be from 4"),
        ({"endpoint": "localhost:4318"}, "must look like http://"),
    ],
)
def test_bad_options_raise_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        Recorder(**{"model": "m", "layers": 2, "experts": 4} | options)


def test_steps_that_overlap_on_one_thread_are_a_fault(recorder):
    first, second = recorder.step(), recorder.step()
    for step in (first, second):
        step.__enter__()
    for step in (first, second):
        step.__exit__(None, None, None)
    assert "two steps overlapped" in str(recorder.fault)
    assert recorder._step is None


def test_a_distributed_tensor_counts_as_its_local_part(recorder, stored):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        recorder.record(0, *(DTensor.from_local(each, mesh) for each in (PICKS, GATES)))
    finally:
        torch.distributed.destroy_process_group()
    assert stored()[0] == [1, 2, 1, 0]


def test_a_pass_on_fake_tensors_is_not_traffic(recorder, stored):
    class Model(torch.nn.Module):
        def forward(self, scores):
            with recorder.step(), recorder.timed(0):
                recorder.record(0, scores.topk(2).indices)
            return scores + 1

    torch.export.export(Model(), (torch.rand(3, 4),))
    recorder.record(1, PICKS)
    assert stored() == [[0, 0, 0, 0], [1, 2, 1, 0]]


def test_a_misspelt_option_raises():
    with pytest.raises(TypeError, match="there is no option topk"):
        Recorder(model="m", layers=2, experts=4, topk=2)


def test_a_cpu_model_may_grow_its_buffer(recorder, stored):
    buffer = PICKS.clone().as_subclass(type("Tagged", (torch.Tensor,), {}))
    recorder.record(0, buffer)
    for tokens in (10_000, 20_000):
        recorder.record(1, buffer.resize_(tokens, 2).fill_(3))
    buffer.zero_()
    assert stored() == [[1, 2, 1, 0], [0, 0, 0, 60_000]]


def test_numpy_values_serve_as_well_as_pythons(collector, name):
    options = {"layers": np.array([0, 1]), "experts": np.int16(4), "top_k": np.int8(2), "gpu_id": np.int64(1)}
    with (
        Recorder(model=name, endpoint=collector.url, window_s=np.float32(0.5), **options) as recorder,
        recorder.step(padding=np.array([True, False])),
    ):
        recorder.record(np.int64(1), PICKS.numpy(), GATES.numpy())
    assert collector.counts(name, 2, 4).tolist() == [[0, 0, 0, 0], [0, 1, 1, 0]]


def test_layer_indices_and_gpu_id_are_kept(collector, name):
    with Recorder(model=name, layers=[3, 60], experts=4, gpu_id=70_000, endpoint=collector.url) as recorder:
        recorder.record(60, PICKS)
    assert {(row["layer_idx"], row["gpu_id"]) for row in collector.trace(name)} == {(60, 70_000)}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_counts_only_its_own_tokens(recorder, stored):
    recorder.record(0, PICKS)
    child = multiprocessing.get_context("fork").Process(target=lambda: recorder.record(1, PICKS))
    child.start()
    child.join(30)
    assert stored() == [[1, 2, 1, 0]] * 2


def test_a_recorder_left_open_delivers_at_exit(collector, name):
    program = f"""
import torch, moescope_hooks
recorder = moescope_hooks.Recorder(model={name!r}, layers=1, experts=2, endpoint={collector.url!r})
recorder.record(0, torch.tensor([[1]]))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert collector.counts(name, 1, 2).tolist() == [[0, 1]]


def test_a_mistake_in_a_timer_is_a_fault_and_is_not_raised(recorder):
    with recorder.step(), recorder.timed(7):
        pass
    assert "layer 7 is not one of" in str(recorder.fault)
