"""The files that SGLang's own recorder writes."""

import os
import subprocess

import numpy as np

from engines.sglang.harness import INSIDE, PYTHON, cpu_environment
from moescope_collector.files import Choice, read_file


def test_every_mode_reads_as_the_logical_counts_of_each_pass(tmp_path):
    random = np.random.default_rng(0)
    slot_map = np.array([random.permutation(12) % 8 for _ in range(3)])  # four experts have two slots
    slots = random.random((5, 3, 16, 12)).argsort()[..., :2]  # [passes, layers, tokens, top_k]
    np.savez(tmp_path / "picks.npz", slot_map=slot_map, slots=slots)
    command = [PYTHON, INSIDE / "recorder_dumps.py", tmp_path]
    subprocess.run(command, env=os.environ | cpu_environment(tmp_path), check=True, timeout=600)

    expected = np.zeros((5, 3, 8))
    for number, layer in np.ndindex(5, 3):
        np.add.at(expected[number, layer], slot_map[layer, slots[number, layer]], layer > 0)
    for mode in ("stat", "stat_approx", "per_pass", "per_token"):
        (path,) = (tmp_path / mode).iterdir()
        assert read_file(path).routing(Choice(), None).history.counts.tolist() == expected.tolist(), mode
    decode = read_file(tmp_path / "per_token").routing(Choice(phase="decode"), None)
    assert decode.history.counts.tolist() == expected[1:].tolist()
