"""Whatever the plugin cannot do, the engine answers as it does without it."""

import json

import pytest
import transformers

from engines.common import last_windows
from engines.sglang.harness import PROMPTS, TOP_K, generation, save_model, stored_picks


def test_without_the_variable_nothing_happens(unrecorded):
    noted = json.loads((unrecorded.folder / "hooks.json").read_text())

    assert noted["hooks"] == []
    assert "moescope_hooks.adapters.sglang" in noted["modules"]
    assert "moescope_hooks.recorder" not in noted["modules"]
    assert unrecorded.messages == []


def test_a_dense_model_is_left_alone(serve, collector, name, tmp_path):
    dense = save_model(tmp_path, transformers.Qwen3Config, num_hidden_layers=1)

    run = serve(model=dense, conditions=["note_shutdown"], exact=False)

    assert len(run.replies) == len(PROMPTS)
    assert (run.messages, last_windows(collector, name)) == ([], [])
    assert not (run.folder / "asked to stop").exists()  # which Engine.shutdown would wait for


def test_a_moved_hook_gets_one_warning(serve, unrecorded):
    run = serve(conditions=["moved_class"])

    (message,) = run.messages
    assert "cannot attach to this SGLang" in message
    assert "FrozenKVMTPCudaGraphRunner" in message
    assert run.tokens == unrecorded.tokens


def test_a_fault_ends_the_recording_and_not_the_serving(serve, collector, name, unrecorded):
    run = serve(conditions=["last_tokens_only"])

    assert run.tokens == unrecorded.tokens
    (window,) = last_windows(collector, name)
    assert window["state"] == "fault"
    assert "routed only 1 rows" in window["problem"]
    assert len(run.messages) == 1
    by_layer = stored_picks(collector, name, ("layer_idx",))
    assert by_layer[0,] == by_layer[1,] == by_layer[2,] >= TOP_K  # of the whole passes before it


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("own_experts", "not built on SGLang's FusedMoE"),
        ("moved_attribute", "num_global_routed_experts"),
        ("ray_actors", "--use-ray"),
        ("unseen_capture", "torch does not see the capture"),
    ],
)
def test_what_cannot_be_seen_is_refused_aloud(serve, collector, name, unrecorded, condition, cause):
    run = serve(conditions=[condition])

    assert run.tokens == unrecorded.tokens
    (window,) = last_windows(collector, name)
    assert (window["state"], stored_picks(collector, name)) == ("fault", {})
    assert cause in window["problem"]
    assert len(run.messages) == 1


def test_a_layout_that_cannot_be_counted_is_refused_aloud(serve, collector, name):
    options = {
        "tp_size": 2,
        "moe_a2a_backend": "deepep",
        "deepep_mode": "normal",
        "disable_attn_tp_gather": True,
    }

    run = serve(
        generation({"even": [3, 4, 5, 6], "too": [7, 8]}), conditions=["all_to_all"], exact=False, **options
    )

    assert len(run.replies) == 2
    windows = last_windows(collector, name)
    assert [(row["state"], "--disable-attn-tp-gather" in row["problem"]) for row in windows] == [
        ("fault", True)
    ] * 2
    assert stored_picks(collector, name) == {}
