"""The README's examples. Those with pip, make, Docker or vLLM are in tests/install, deploy and engines."""

import json
import re
import subprocess

import numpy as np

from inbox import Inbox
from manual import example, shell
from models import padded_batch, tiny_model, tokens_by
from support import MOESCOPE, Collector, environment, make_window


def test_a_hooked_model_shows_its_hot_experts(tmp_path, monkeypatch):
    with Collector(data := tmp_path / "data") as collector:
        monkeypatch.setenv("MOESCOPE_URL", collector.url)
        inputs = padded_batch(lengths=(7, 3, 5)) | {"max_new_tokens": 3}
        exec(example("README", "python"), {"hf_model": tiny_model(), "inputs": inputs})
        assert tokens_by(collector, "my-model", "phase") == {("prefill",): 15, ("decode",): 6}
        most = collector.counts("my-model", layers=16, experts=64).max()
        shown = shell(example("README", "sh", "moescope hot"), data, tmp_path)
    assert "Hottest experts of my-model" in shown
    assert re.search(rf"^1\. │ +\d+ │ +\d+ │ +{most} │", shown, re.MULTILINE)


def test_the_webhook_gets_a_test_alert_and_the_collector_starts_with_it(tmp_path):
    trial, serve = example("README", "sh", "test-alert").strip().rsplit("\n", 1)
    with Inbox() as inbox:
        trial = re.sub(r"https://\S+", inbox.url, trial)
        answers = shell(trial, tmp_path, tmp_path)
        assert re.findall(r"(firing|resolved) +ok", answers) == ["firing", "resolved"]
        variables = environment(tmp_path, MOESCOPE_PORT="0", MOESCOPE_WEBHOOK_URL=inbox.url)
        command = [*MOESCOPE, *serve.partition("#")[0].split()[1:]]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as collector:
            first_line = collector.stdout.readline()
            collector.terminate()
            collector.communicate(timeout=60)
    assert (first_line.startswith("moescope is at http://"), collector.returncode) == (True, 0)


def test_the_plan_places_every_expert(tmp_path):
    with Collector(data := tmp_path / "data") as collector:
        collector.send(make_window("deepseek-v3", np.random.default_rng(0).integers(1, 9999, (2, 256))))
        assert "--ep-size 72" in shell(example("README", "sh", "moescope plan"), data, tmp_path)
    rows = json.loads((tmp_path / "plan.json").read_text())["physical_to_logical_map"]
    assert [(len(row), len(set(row))) for row in rows] == [(288, 256)] * 2
