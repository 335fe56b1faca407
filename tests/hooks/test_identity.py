"""Who sent a window, under which placement, and how the sender is doing."""

import time

import numpy as np
import pytest
import torch

from support import wait_until

PICK = torch.tensor([[1]])


def test_a_window_says_who_sent_it(new_recorder, select):
    with new_recorder(revision="v2", replica="east", rank=5, ranks=8, gpu_id={0: 13}) as recorder:
        recorder.record(0, PICK)
    assert select("revision, replica, rank, gpu_id, role") == [("v2", "east", 5, 13, "target")]
    assert select("ranks, mirror, state, problem", "moe_windows") == [(8, False, "closed", "")]


def test_an_idle_recorder_shows_that_it_is_alive(new_recorder, select, monkeypatch):
    monkeypatch.setattr("moescope_hooks.delivery.stream.HEARTBEAT_S", 0.05)
    with new_recorder(device="cpu", window_s=0.01):
        wait_until(lambda: select("count() >= 2", "moe_windows") == [(1,)])
    assert select("state", "moe_windows") == [("closed",), ("recording",)]
    assert select("layer_idx", "moe_layer_audit") == []


def test_a_fault_is_reported_at_once_and_is_not_shown_as_no_load(new_recorder, select, collector, name):
    new_recorder(window_s=3600).fail(RuntimeError("this kernel\nroutes inside"))
    wait_until(lambda: select("state", "moe_windows"))
    assert select("state, problem", "moe_windows") == [("fault", "RuntimeError: this kernel routes inside")]
    assert "this kernel routes inside" in " ".join(collector.run("hot", "--model", name).stdout.split())


def test_a_warning_is_given_once_and_recording_goes_on(new_recorder, select, messages):
    with new_recorder() as recorder:
        for _ in range(2):
            recorder.warn("layer 3 cannot be seen")
            recorder.record(0, PICK)
    assert (len(messages()), select("sum(token_count)")) == (1, [(2,)])
    assert select("problem", "moe_windows") == [("layer 3 cannot be seen",)]


def test_physical_ids_follow_each_change_of_placement(new_recorder, select, device):
    first, second = np.array([[0, 1, 2, 0], [2, 1, 0, -1]]), torch.tensor([[1, 2, 0, 1], [0, 1, 2, 2]])
    slots = torch.tensor([[3]], device=device)
    with new_recorder(layers=[4, 7], experts=3, slots=4) as recorder:
        for placement in (first, first, second.to(device)):
            recorder.set_placement(placement, gpus=2)
            recorder.record(4, slots)
            recorder.record(7, slots)
            time.sleep(0.002)
    assert select("layer_idx, expert_idx, token_count") == [(4, 0, 2), (4, 1, 1), (7, 2, 1)]
    assert select("layer_idx, invalid_ids", "moe_layer_audit") == [(4, 0), (7, 2)]
    history = select("since, layer_idx, gpus, physical_to_logical", "moe_placements")
    assert [row[1:] for row in history] == [
        (layer, 2, placement[row].tolist())
        for placement in (first, second)
        for row, layer in enumerate([4, 7])
    ]


def test_a_placement_is_sent_even_if_nothing_is_ever_served(new_recorder, select):
    with new_recorder() as recorder:
        recorder.set_placement([[3, 2, 1, 0]], gpus=2)
    assert (select("gpus", "moe_placements"), select("state", "moe_windows")) == ([(2,)], [("closed",)])


def test_a_placement_describes_logical_ids_without_changing_them(new_recorder, select):
    with new_recorder() as recorder:
        recorder.set_placement([[3, 2, 1, 0]], gpus=4)
        recorder.record(0, PICK)
    assert (select("expert_idx"), select("gpus", "moe_placements")) == ([(1,)], [(4,)])


@pytest.mark.parametrize(
    ("placement", "cause"),
    [
        (None, "set_placement() must come before"),
        ([[0, 1, 2, 3]], "must be [1, 6], not [1, 4]"),
        ([[0, 1, 2, 3, 4, 0]], "an expert in a placement must be from -1 to 3"),
    ],
)
def test_physical_ids_without_a_sound_placement_are_a_fault(new_recorder, select, placement, cause):
    with new_recorder(slots=6) as recorder:
        if placement:
            recorder.set_placement(placement, gpus=2)
        recorder.record(0, PICK)
    assert cause in str(recorder.fault)
    assert select("expert_idx") == []
