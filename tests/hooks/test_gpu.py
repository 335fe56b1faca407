"""What only a real GPU can show: the absence of waits, the clock, and work that lags behind the host."""

import time

import pytest
import torch

from moescope_hooks import Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def ids():
    return torch.zeros((4, 1), dtype=torch.int64, device="cuda")


def step(recorder, ids, tenant="", cycles=0):
    with recorder.step(requests=[Request(len(ids), "decode", tenant)]), recorder.timed(0):
        torch.cuda._sleep(cycles)
        recorder.record(0, ids)


def test_a_step_never_waits_for_the_gpu(new_recorder, ids):
    recorder = new_recorder(device="cuda")
    for _ in range(3):
        step(recorder, ids, "acme")
    torch.cuda._sleep(4 * 10**9)  # about two seconds
    step(recorder, ids, "acme")
    assert not torch.cuda.current_stream().query()
    assert recorder.fault is None


def test_a_bucket_is_not_reused_while_its_fold_is_still_queued(new_recorder, select, ids):
    with new_recorder(device="cuda", window_s=0.01) as recorder:
        step(recorder, ids[:1])
        step(recorder, ids[:2], "slow", cycles=2 * 10**9)
        time.sleep(0.3)
        step(recorder, ids[:3], "next")
    assert select("tenant, sum(token_count)") == [("", 1), ("next", 3), ("slow", 2)]


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("cycles", [400_000, 10**8], ids=["a decode layer", "a long prefill"])
def test_a_layers_time_agrees_with_cuda_events(new_recorder, select, gpu, ids, cycles, replayed):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with new_recorder(device="cuda") as recorder:
        with recorder.step(requests=[]), recorder.timed(0):
            recorder.record(0, ids)
        if replayed:
            with gpu.capture() as replay:
                step(recorder, ids, cycles=cycles)
        torch.cuda._sleep(10**9)  # so that the host is ahead, as it is in an engine
        replay() if replayed else step(recorder, ids, cycles=cycles)
        start.record()
        torch.cuda._sleep(cycles)
        end.record()
    assert select("latency_us") == [(pytest.approx(start.elapsed_time(end) * 1000, rel=0.1),)]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_layers_on_different_gpus_report_under_their_own(new_recorder, select, ids):
    with new_recorder(layers=2, gpu_id={0: 8, 1: 9}) as recorder, recorder.step(requests=[Request(3)]):
        recorder.record(0, ids)
        recorder.record(1, ids.to("cuda:1"))
    assert select("layer_idx, gpu_id, token_count") == [(0, 8, 3), (1, 9, 3)]
