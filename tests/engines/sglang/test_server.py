"""`sglang serve` as a user runs it, from its warm-up to SIGTERM."""

import os
import socket

import pytest

from engines.common import audited, last_windows, notices, recording_into, running_server
from engines.sglang.harness import (
    CPU_OPTIONS,
    EXACT_OPTIONS,
    INSIDE,
    PROMPTS,
    PYTHON,
    cpu_environment,
    generation,
    loopback_environment,
    returned_picks,
    stored_picks,
)


def test_a_server_records_its_clients_exactly_and_nothing_else(collector, name, qwen, unrecorded, tmp_path):
    environment = cpu_environment(tmp_path) | recording_into(collector)
    options = CPU_OPTIONS | EXACT_OPTIONS | {"model_path": qwen, "served_model_name": name, "revision": "v7"}
    # Prompts are cut into chunks, which share their batches with earlier requests' decodes.
    options |= {"warmups": "short", "chunked_prefill_size": 8, "enable_mixed_chunk": True}

    with running_server([PYTHON, INSIDE / "server.py", "serve"], options, environment, tmp_path) as http:
        replies = http.post("/generate", json=generation(PROMPTS, return_routed_experts=True)).json()
        assert http.get("/health_generate").is_success

    assert stored_picks(collector, name) == returned_picks(replies, range(3))
    assert [reply["output_ids"] for reply in replies] == unrecorded.tokens
    assert audited(collector, name, "padding_tokens", by="rank")[0] > 0  # the warm-ups and health checks
    assert all(row["latency_us"] > 0 for row in collector.trace(name))
    (window,) = last_windows(collector, name)
    assert (window["state"], window["problem"], window["revision"]) == ("closed", "", "v7")
    assert window["replica"] == f"{socket.gethostname()}:{http.base_url.port}"
    assert notices((tmp_path / "log").read_text()) == []


def test_a_warm_up_in_a_clients_batch_is_left_out(serve, collector, name):
    prompts = {"tenant=a;1": [5, 6, 7], "moescope-warm-up-1": [8, 9], "tenant=b;2": [10, 11, 12, 13]}

    first, _, last = serve(generation(prompts)).replies

    assert stored_picks(collector, name) == returned_picks([first, last], range(3))


@pytest.mark.skipif("SGLANG_GPU_PYTHON" not in os.environ, reason="needs a GPU, and SGLANG_GPU_PYTHON")
@pytest.mark.parametrize("prefill_graphs", ["breakable", "disabled"])
def test_graph_replays_count_exactly_on_a_gpu(collector, name, qwen, tmp_path, prefill_graphs):
    """The graphs share a memory pool. Batches of 3, 5 and 7 are padded, and 9 runs eagerly."""
    environment = loopback_environment(tmp_path) | recording_into(collector) | {"MOESCOPE_MAX_BUCKETS": "256"}
    graphs = {"decode": {"backend": "full", "bs": [1, 2, 4, 8]}, "prefill": {"backend": prefill_graphs}}
    options = EXACT_OPTIONS | {"model_path": qwen, "served_model_name": name, "max_total_tokens": 4096}
    options |= {
        "cuda_graph_config": graphs,
        "moe_runner_backend": "triton",
        "decode_log_interval": 1,
    }
    launch = [os.environ["SGLANG_GPU_PYTHON"], "-c", "from sglang.cli.main import main; main()", "serve"]
    replies = []

    with running_server(launch, options, environment, tmp_path) as http:
        for turn, size in enumerate([1, 3, 8, 5, 9, 2, 7, 1]):
            prompts = {f"tenant=t{turn};{n}": list(range(turn + 2, turn + 5 + 3 * n)) for n in range(size)}
            replies += http.post("/generate", json=generation(prompts, return_routed_experts=True)).json()

    assert "cuda graph: True" in (tmp_path / "log").read_text()
    assert stored_picks(collector, name) == returned_picks(replies, range(3))
    assert [(row["state"], row["problem"]) for row in last_windows(collector, name)] == [("closed", "")]
    assert any(row["latency_us"] for row in collector.trace(name) if row["phase"] == "decode")
