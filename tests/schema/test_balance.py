import numpy as np
import pytest

from moescope_schema.balance import balance, even_slot_loads, gpu_loads


@pytest.mark.parametrize("loads", [[[100, 200], [100, 200]], [[100, 200], [200, 100]]])
def test_balance_is_taken_within_each_layer(loads):
    assert balance(np.array(loads, np.uint64)) == 0.75


def test_idle_gpus_count_and_idle_layers_do_not():
    assert balance(np.array([[8, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]])) == (0.25 + 1) / 2
    assert balance(np.zeros((2, 4))) is None
    assert balance(np.zeros((0, 4))) is None


def test_slots_are_grouped_by_gpu():
    assert gpu_loads(np.array([[1, 2, 30, 40], [5, 5, 0, 0]]), gpus=2).tolist() == [[3, 70], [10, 0]]


def test_replicas_share_an_expert_evenly_in_each_layer():
    loads = np.array([[90, 6, 4], [90, 6, 4]], np.uint64)
    placement = np.array([[0, 1, 0, 2], [0, 1, -1, 2]], np.int32)
    assert even_slot_loads(loads, placement).tolist() == [[45, 6, 45, 4], [90, 6, 0, 4]]
