"""A real model, in one process and behind vLLM's own server with two workers."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from engines.common import last_windows, recording_into, running_server
from engines.vllm.harness import LOCAL_ONLY, ON_THE_CPU, OPTIONS, python_of

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
LAYERS, TOP_K, NEW_TOKENS = 24, 8, 4
PROMPTS = {
    "tenant=acme;1": "The capital of France is",
    "tenant=acme;2": "def add(a, b):",
    "tenant=globex;3": "One, two, three,",
}


@pytest.fixture(scope="module")
def granite():
    try:
        return snapshot_download(GRANITE)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download {GRANITE}: {error}")


@pytest.fixture(scope="module")
def without_plugin(engines_of, granite):
    answers = engines_of("0.36").run(granite, PROMPTS, environment={}).answers
    assert answers["tenant=acme;1"]["text"].startswith(" Paris")
    return answers


def assert_exact(collector, model, answers):
    picks = Counter()
    for row in collector.trace(model):
        [request] = [request for request in PROMPTS if request in row["request_id"]]
        assert request.startswith(f"tenant={row['tenant']};")
        picks[request, row["phase"], row["layer_idx"]] += row["token_count"]
    assert picks == {
        (request, phase, layer): tokens * TOP_K
        for request, answer in answers.items()
        for phase, tokens in (("prefill", len(answer["prompt"])), ("decode", NEW_TOKENS - 1))
        for layer in range(LAYERS)
    }


def test_on_one_rank(serve, granite, without_plugin, collector, name):
    run = serve(PROMPTS, model=granite, skip_tokenizer_init=False)
    assert run.answers == without_plugin
    assert_exact(collector, name, run.answers)


def test_behind_the_server_on_two_ranks(granite, without_plugin, collector, name, tmp_path):
    # With so long a window, only the stop delivers it, at which vLLM kills the workers at once.
    environment = LOCAL_ONLY | ON_THE_CPU | recording_into(collector)
    environment |= {"MOESCOPE_WINDOW_S": "3600", "VLLM_CACHE_ROOT": str(tmp_path)}
    command = [python_of("0.36").with_name("vllm"), "serve", granite]
    options = OPTIONS | {"tensor_parallel_size": 2, "served_model_name": name}
    with running_server(command, options, environment, tmp_path) as client, ThreadPoolExecutor() as users:

        def ask(request):
            body = {
                "prompt": PROMPTS[request],
                "max_tokens": NEW_TOKENS,
                "temperature": 0,
                "ignore_eos": True,
            }
            response = client.post("/v1/completions", json=body, headers={"X-Request-Id": request})
            return response.json()["choices"][0]["text"]

        texts = list(users.map(ask, PROMPTS))
    assert texts == [without_plugin[request]["text"] for request in PROMPTS]
    assert_exact(collector, name, without_plugin)
    windows = last_windows(collector, name)
    assert [(w["rank"], w["ranks"], w["gpu_id"], w["mirror"], w["state"]) for w in windows] == [
        (0, 2, 0, False, "closed"),
        (1, 2, 1, True, "closed"),
    ]
    assert {window["replica"] for window in windows} == {socket.gethostname()}
