"""Whatever the plugin cannot do, it says once, and the engine answers as it would without it."""

import pytest

from engines.common import audited, last_windows
from engines.vllm.reference import SIZES, recorded_picks
from models import LAYERS, tiny_model


def only_notice(run):
    [notice] = run.notices()
    return notice


def test_without_the_url_the_plugin_does_nothing(serve, tiny):
    run = serve(recording=False, conditions=["unpatched"])
    assert tiny.agrees_with(run.answers)
    assert run.notices() == []


def test_a_dense_model_is_left_alone(serve, collector, name, tmp_path):
    dense = tiny_model("qwen3", **SIZES)
    del dense.config.num_experts_per_tok
    dense.save_pretrained(tmp_path)
    assert serve(model=tmp_path).notices() == []
    assert last_windows(collector, name) == []


def test_moved_internals_give_one_warning_and_an_untouched_engine(serve, tiny, collector, name):
    run = serve(conditions=["moved_internals", "untapped"])
    assert tiny.agrees_with(run.answers)
    assert "eplb_state" in only_notice(run)
    [window] = last_windows(collector, name)
    assert window["state"] == "fault"
    assert "eplb_state" in window["problem"]


def test_a_fault_ends_the_recording_but_not_the_serving(serve, tiny, collector, name):
    run = serve(conditions=["fault_in_the_third_step"])
    assert tiny.agrees_with(run.answers)
    assert "a bug of ours" in only_notice(run)
    assert audited(collector, name, "tokens") == [5 + 18] * LAYERS  # the first two steps
    [window] = last_windows(collector, name)
    assert (window["state"], window["problem"]) == ("fault", "RuntimeError: a bug of ours")


def test_a_layer_that_cannot_be_seen_is_named_and_the_rest_are_counted(serve, tiny, collector, name):
    run = serve(conditions=["monolithic", "silent_first_layer"])
    assert "layers [0] are not counted: their kernel routes internally" in only_notice(run)
    assert "layers [0] are not counted" in last_windows(collector, name)[0]["problem"]
    assert {row["layer_idx"] for row in collector.trace(name)} == {1, 2}
    recorded, expected = recorded_picks(collector, name), tiny.picks(run.answers)
    assert all(recorded[key][1:] == expected[key][1:] for key in expected)


@pytest.mark.parametrize("version", ["0.36"])
def test_routers_that_vllm_compiles_are_refused(serve, tiny, collector, name):
    run = serve(enforce_eager=False, environment={"VLLM_CPU_CI_ENV": "1"})
    assert tiny.agrees_with(run.answers)
    assert "--enforce-eager" in only_notice(run)
    assert [window["state"] for window in last_windows(collector, name)] == ["fault"]
    assert collector.trace(name) == []


@pytest.mark.parametrize("version", ["0.36"])
def test_a_flashinfer_mode_that_may_not_write_the_ids_is_refused(serve, collector, name):
    run = serve(conditions=["monolithic"], environment={"FLASHINFER_DIST_AWARE_AUTOTUNE": "1"})
    assert "does not give the ids" in only_notice(run)
    assert [window["state"] for window in last_windows(collector, name)] == ["fault"]


@pytest.mark.parametrize("version", ["0.36"])
def test_a_bad_setting_is_named(serve, tiny):
    run = serve(environment={"MOESCOPE_WINDOW_S": "soon"})
    assert tiny.agrees_with(run.answers)
    assert "MOESCOPE_WINDOW_S must be a number" in only_notice(run)
