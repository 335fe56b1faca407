"""Speculative decoding: the draft model's layers are counted apart from the target's."""

import numpy as np
import pytest
import transformers

from engines.common import audited
from engines.vllm.reference import PROMPTS, SIZES, recorded_picks
from models import EXPERTS, LAYERS, TOP_K, VOCABULARY


def tokens_of(picks, layer):
    return {key: sum(counts[layer]) // TOP_K for key, counts in picks.items()}


@pytest.mark.parametrize("version", ["0.36", "0.30-older"])
def test_a_draft_model_whose_layers_have_the_targets_numbers(serve, tiny, collector, name):
    """The draft is the target's twin, so every draft is accepted."""
    draft = {"method": "draft_model", "model": str(tiny.folder), "num_speculative_tokens": 2}
    prompts = PROMPTS | {"single": [9, 8]}  # a prompt of one token would be given blank drafts
    run = serve(
        prompts, speculative_config=draft, new_tokens=7, max_num_batched_tokens=48, conditions=["padded"]
    )
    assert recorded_picks(collector, name) == tiny.picks(run.answers)
    drafted = tokens_of(recorded_picks(collector, f"{name}:draft"), layer=0)
    for request, prompt in prompts.items():
        # After each of the target's three steps: its rows and the new token, then one more pass of one row.
        assert drafted[request, "prefill"] == len(prompt) + 1
        assert drafted[request, "decode"] == 2 * (3 + 1) + 3


@pytest.mark.parametrize("version", ["0.36", "0.30", "0.30-older"])
def test_a_multi_token_prediction_layer(serve, collector, name, tmp_path):
    config = transformers.AutoConfig.for_model(
        "glm4_moe",
        **SIZES,
        architectures=["Glm4MoeForCausalLM"],
        vocab_size=VOCABULARY,
        num_hidden_layers=LAYERS,
        num_nextn_predict_layers=1,
        n_routed_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
    )
    config.save_pretrained(tmp_path)
    mtp = {"method": "mtp", "num_speculative_tokens": 3}
    serve(model=tmp_path, load_format="dummy", speculative_config=mtp, max_num_batched_tokens=48)
    target, draft = recorded_picks(collector, name), recorded_picks(collector, f"{name}:draft", LAYERS + 1)
    # The first layer is dense, and the draft's follows the last.
    assert np.sum(list(target.values()), axis=(0, 2)).astype(bool).tolist() == [False, True, True]
    assert np.sum(list(draft.values()), axis=(0, 2)).astype(bool).tolist() == [False, False, False, True]
    for request, prompt in PROMPTS.items():
        verified = tokens_of(target, 1)[request, "decode"]  # four rows a step, rejected or not
        assert verified % 4 == 0
        assert tokens_of(target, 1)[request, "prefill"] == len(prompt)
        assert tokens_of(draft, LAYERS)[request, "prefill"] == len(prompt)
        # Two more passes follow each step, but vLLM 0.36 skips them if no request can use their drafts.
        steps = 1 + verified // 4
        assert tokens_of(draft, LAYERS)[request, "decode"] - verified in (2 * steps, 2 * (steps - 1))
    # Every row that a router saw is accounted for: only the one-token prompt's blank drafts are left.
    blanks = audited(collector, name, "padding_tokens")[0]
    assert blanks in (0, 3)
    assert audited(collector, f"{name}:draft", "padding_tokens") == [blanks]
