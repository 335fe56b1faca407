"""From a router's choices to SQL."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from models import RouterLog, real_inputs
from moescope_hooks import Recorder, instrument

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
HOT_EXPERTS_QUERY = """
SELECT expert_idx, sum(token_count) AS tokens, avg(latency_us) AS avg_lat, count() AS hits
FROM moe_expert_trace
WHERE model='deepseek-v3' AND timestamp > now() - INTERVAL 1 HOUR
GROUP BY expert_idx ORDER BY tokens DESC LIMIT 20;
"""


def test_six_tokens_through_the_hot_experts_query(collector):
    picks = torch.tensor([[3, 6], [7, 6], [0, 7], [3, 1], [6, 1], [2, 3]])
    with Recorder(model="deepseek-v3", layers=1, experts=8, top_k=2, endpoint=collector.url) as recorder:
        recorder.record(0, picks, torch.full((6, 2), 0.5))
    output = collector.run("sql", HOT_EXPERTS_QUERY, "--format", "JSONEachRow").stdout
    tokens = {row["expert_idx"]: row["tokens"] for row in map(json.loads, output.splitlines())}
    assert [tokens.get(expert, 0) for expert in range(8)] == [1, 2, 1, 3, 0, 0, 3, 2]


def test_granite_is_counted_cell_for_cell_and_its_outputs_are_untouched(collector, name, device):
    try:
        folder = snapshot_download(GRANITE)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download {GRANITE}: {error}")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    questions = ["Answer in one word: what is the capital of France?", "Write a poem.", "def add(a, b):"]
    chats = [[{"role": "user", "content": question}] for question in questions]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    options = {
        "max_new_tokens": 16,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }

    with RouterLog(model).listening() as log:
        plain = model.generate(**batch.to(device), **options)
    with instrument(model, model=name, endpoint=collector.url, window_s=0.5):
        hooked = model.generate(**batch, **options)

    assert torch.equal(hooked.sequences, plain.sequences)
    assert torch.equal(torch.stack(hooked.logits), torch.stack(plain.logits))
    real = real_inputs(batch["attention_mask"], plain.sequences, [tokenizer.eos_token_id])
    assert not real[:, 0].all(), "no prompt was padded"
    assert not real[:, -1].all(), "no row ended early"
    counts, gate_sums = log.tally(real, layers=24, experts=32)
    assert counts.sum() == int(real.sum()) * 24 * 8
    np.testing.assert_array_equal(collector.counts(name, 24, 32), counts)

    stored_gate_sums = np.zeros_like(gate_sums)
    for row in collector.trace(name):
        stored_gate_sums[row["layer_idx"], row["expert_idx"]] += row["gate_score"] * row["token_count"]
    np.testing.assert_allclose(stored_gate_sums, gate_sums, rtol=1e-5)
