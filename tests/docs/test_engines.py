"""The examples of docs/engines.md. Those that start vLLM or SGLang are in tests/engines."""

import re

import pytest
import torch

from manual import example, page, shell
from models import padded_batch, tiny_model, tokens_by
from moescope_hooks.adapters import engine_settings
from moescope_hooks.adapters.engine import EngineTap


@pytest.fixture
def run(collector, name, monkeypatch):
    def run(code):
        inputs = padded_batch(lengths=(7, 3, 5)) | {"max_new_tokens": 3}
        exec(code.replace("my-model", name), {"hf_model": tiny_model(), "inputs": inputs})

    monkeypatch.setenv("MOESCOPE_URL", collector.url)
    return run


def test_instrumenting_a_model(run, collector, name):
    run(example("engines", "python", "hooks.close()"))
    assert tokens_by(collector, name, "phase") == {("prefill",): 15, ("decode",): 6}


def test_labelling_its_requests(run, collector, name):
    run(example("engines", "python", "hooks.requests("))
    tokens = tokens_by(collector, name, "tenant", "request_id")
    assert tokens == {("acme", "r1"): 9, ("acme", "r2"): 5, ("zenith", "r3"): 7}


def test_the_queries_show_a_tenant_and_a_problem(collector, name, tmp_path):
    request_id = re.search("X-Request-Id: ([^`]+)", page("engines"))[1].replace("acme", name)
    tap = EngineTap(model=name, layers=[0], experts=2, endpoint=collector.url)
    with tap.serving([(7, "prefill", request_id)]):
        tap.enter(0)
        tap.routed(0, torch.zeros((7, 1), dtype=torch.int64))
        tap.leave(0)
    tap.recorder.warn("unseen")
    tap.recorder.close()
    for query, row in (("tenant, phase", r"prefill\W+7\b"), ("problem", r"0\W+closed\W+unseen")):
        output = shell(example("engines", "sh", query), collector.data, tmp_path, COLUMNS="1000")
        assert re.search(rf"{name}\W+{row}", output)


def test_every_variable_of_the_plugins_is_explained():
    assert [variable for variable in engine_settings.OPTIONS if f"`{variable}`" not in page("engines")] == []
