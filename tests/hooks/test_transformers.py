"""`instrument()` on tiny random models, into a real collector."""

import copy
import pickle

import accelerate
import numpy as np
import pytest
import torch
import transformers
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers.distributed.tensor_parallel import ALL_PARALLEL_STYLES

from models import (
    CACHE,
    EXPERTS,
    FAMILIES,
    LAYERS,
    TOP_K,
    VOCABULARY,
    RouterLog,
    padded_batch,
    real_inputs,
    tiny_model,
)
from moescope_hooks import UnsupportedModelError, instrument

GREEDY = {"max_new_tokens": 6, "do_sample": False}


@pytest.fixture
def hooked(collector, name):
    return lambda model: instrument(model, model=name, endpoint=collector.url)


@pytest.fixture
def stored(collector, name):
    return lambda: collector.counts(name, LAYERS, EXPERTS)


def generate_and_tally(model, batch, **options):
    with RouterLog(model).listening() as log:
        sequences = model.generate(**batch, **GREEDY | options)
    real = real_inputs(batch["attention_mask"], sequences, options.get("eos_token_id", ()))
    return sequences, log.tally(real)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_from_a_padded_batch_is_counted_exactly(family, device, hooked, stored):
    model, batch = tiny_model(family).to(device), padded_batch(device=device)
    unhooked, expected = generate_and_tally(model, batch)
    with hooked(model):
        assert torch.equal(model.generate(**batch, **GREEDY), unhooked)
    np.testing.assert_array_equal(stored(), expected)
    assert expected[-1].sum() == (15 + 3 * 5) * TOP_K
    assert (expected[0].sum() == 0) == (family in ("deepseek_v3", "glm4_moe"))  # a dense first layer


@pytest.mark.parametrize("options", [{}, {"cache_implementation": "static", "disable_compile": True}])
@pytest.mark.parametrize("family", ["granitemoe", "gpt_oss"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_that_end_early_are_padding_from_then_on(family, side, options, hooked, stored):
    model, batch = tiny_model(family), padded_batch(side=side)
    options = options | {"eos_token_id": [model.generate(**batch, **GREEDY)[0, -5].item()]}
    with hooked(model):
        sequences, expected = generate_and_tally(model, batch, **options)
        _, unaffected = generate_and_tally(model, batch)
    assert sequences[0, -1] == model.config.pad_token_id
    np.testing.assert_array_equal(stored(), expected + unaffected)


def test_a_padded_batch_counts_as_its_rows_alone(hooked, stored):
    model, batch = tiny_model(), padded_batch()
    end = [model.generate(**batch, **GREEDY)[1, -4].item()]
    alone = 0
    for ids, mask in zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True):
        row = {"input_ids": ids[mask][None], "attention_mask": mask[mask][None].long()}
        alone += generate_and_tally(model, row, eos_token_id=end)[1]
    with hooked(model):
        model.generate(**batch, **GREEDY, eos_token_id=end)
    np.testing.assert_array_equal(stored(), alone)


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({"num_beams": 2}, 2 * (15 + 3 * 5)),
        ({"use_cache": False}, sum(15 + 3 * step for step in range(6))),
        ({"prefill_chunk_size": 4}, 15 + 3 * 5),
    ],
)
def test_other_ways_to_generate(options, tokens, hooked, stored):
    model = tiny_model()
    with hooked(model):
        model.generate(**padded_batch(), **GREEDY, **options, eos_token_id=[VOCABULARY])
    assert stored().sum(axis=1).tolist() == [tokens * TOP_K] * LAYERS


@pytest.mark.parametrize(
    "call", ["keywords", "positions", "base model", "embeddings", "4D bool", "4D additive"]
)
def test_every_way_to_call_the_model_leaves_padding_out(call, hooked, stored):
    model = tiny_model()
    ids, mask = padded_batch(side="right").values()
    visible = torch.ones(7, 7, dtype=torch.bool).tril() & mask.bool()[:, None, None, :]
    calls = {
        "keywords": lambda: model.forward(input_ids=ids, attention_mask=mask),
        "positions": lambda: model(ids, mask),
        "base model": lambda: model.model(ids, mask),
        "embeddings": lambda: model(inputs_embeds=model.model.embed_tokens(ids), attention_mask=mask),
        "4D bool": lambda: model(ids, visible),
        "4D additive": lambda: model(ids, torch.where(visible, 0, torch.finfo().min)),
    }
    with hooked(model), RouterLog(model).listening() as log:
        calls[call]()
    np.testing.assert_array_equal(stored(), log.tally(mask.bool())[0])


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "qwen3_next"])
@pytest.mark.parametrize("spare", [0, 8])
def test_a_static_cache_whose_mask_may_cover_its_empty_places(family, spare, hooked, stored):
    model, (ids, mask) = tiny_model(family), padded_batch().values()
    cache = {CACHE: transformers.StaticCache(config=model.config, max_cache_len=16)}
    longer_mask = torch.cat([mask, torch.tensor([[1], [0], [1]])], dim=1)
    with hooked(model), RouterLog(model).listening() as log, torch.no_grad():
        model(ids, torch.nn.functional.pad(mask, (0, spare)), **cache)
        model(ids[:, -1:], torch.nn.functional.pad(longer_mask, (0, spare)), **cache)
    np.testing.assert_array_equal(stored(), log.tally(longer_mask.bool())[0])


def test_a_preparation_that_is_replaced_after_hooking_is_followed(hooked, stored):
    """PEFT's prompt tuning does this for each call."""
    model, batch = tiny_model(), padded_batch()
    end = [model.generate(**batch, **GREEDY)[0, -5].item()]
    prepare = model.prepare_inputs_for_generation
    with hooked(model):
        model.prepare_inputs_for_generation = prepare
        _, expected = generate_and_tally(model, batch, eos_token_id=end)
    np.testing.assert_array_equal(stored(), expected)
    assert vars(model)["prepare_inputs_for_generation"] is prepare


def test_a_model_that_drafts_with_its_first_layer(hooked, stored, messages):
    model = tiny_model("mixtral")
    with hooked(model), RouterLog(model).listening() as log:
        model.generate(**padded_batch(lengths=(6,)), **GREEDY, assistant_early_exit=1)
    routed = [sum(len(ids) for ids, _ in calls) * TOP_K for calls in log.choices.values()]
    assert stored().sum(axis=1).tolist() == routed
    assert routed[0] > routed[1]
    assert not any("moescope" in message for message in messages())


def test_a_finished_generation_leaves_later_passes_alone(hooked, stored):
    model, batch = tiny_model(), padded_batch()
    with hooked(model):
        model.generate(**batch, max_new_tokens=1, eos_token_id=[5])
        model(**model.prepare_inputs_for_generation(**batch))
    assert stored().sum(axis=1).tolist() == [2 * 15 * TOP_K] * LAYERS


def test_the_generation_of_a_dense_part_is_not_taken_for_the_moes(hooked, stored):
    parts = torch.nn.ModuleDict({"dense": tiny_model("llama"), "moe": tiny_model()})
    with hooked(parts):
        parts.dense.generate(**padded_batch(), max_new_tokens=1)
        parts.moe(padded_batch()["input_ids"])
    assert stored().sum(axis=1).tolist() == [3 * 7 * TOP_K] * LAYERS


def test_a_copy_of_a_hooked_model_is_a_model_of_its_own(hooked, stored):
    model, batch = tiny_model(), padded_batch()
    with hooked(model):
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        expected = model.generate(**batch, **GREEDY)
        for each in copies:
            assert torch.equal(each.generate(**batch, **GREEDY), expected)
            assert each.prepare_inputs_for_generation.__self__ is each
    assert stored().sum(axis=1).tolist() == [(15 + 3 * 5) * TOP_K] * LAYERS


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable:FutureWarning")
def test_a_recomputed_forward_is_counted_once(hooked, stored):
    model, batch = tiny_model().train(), padded_batch()
    model.gradient_checkpointing_enable()
    with hooked(model):
        model(**batch, labels=batch["input_ids"]).loss.backward()
    assert stored().sum(axis=1).tolist() == [15 * TOP_K] * LAYERS


@pytest.mark.parametrize("wrap", [lambda model: model, torch.compile], ids=["bare", "wrapped"])
@pytest.mark.parametrize("family", ["granitemoe", "llama4_text"])
def test_on_off_and_on_again(family, wrap, hooked, stored):
    def state():
        return [
            (type(each), set(vars(each)), len(each._forward_hooks), len(each._forward_pre_hooks))
            for each in model.modules()
        ]

    model, batch = tiny_model(family), padded_batch()
    wrapped = wrap(model)  # a wrapper passes attributes on to the model
    before = state()
    for _ in range(2):
        with hooked(wrapped):
            model(**batch)
            with pytest.raises(ValueError, match="already instrumented"):
                hooked(model)
        assert state() == before
        model(**batch)
    assert stored().sum() == 2 * 15 * TOP_K * LAYERS


def test_a_model_cast_to_bf16_after_hooking_counts_past_256(hooked, stored):
    model = tiny_model()
    with hooked(model):
        model.to(torch.bfloat16)(torch.full((257, 1), 5))
    assert stored()[stored() > 0].tolist() == [257] * LAYERS * TOP_K


def spread(model, devices, folder):
    parts = ["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"]
    layers = {f"model.layers.{layer}": device for layer, device in enumerate(devices)}
    accelerate.dispatch_model(model, dict.fromkeys(parts, devices[0]) | layers, offload_dir=folder)


@pytest.mark.parametrize("devices", [["cpu", "disk", "disk"], [0, "cpu", 0], [0, 1, 0]], ids=str)
@pytest.mark.parametrize("hooks_come_first", [False, True])
def test_layers_spread_over_devices(devices, hooks_come_first, hooked, stored, tmp_path):
    if any(isinstance(each, int) and each >= torch.cuda.device_count() for each in devices):
        pytest.skip("needs more GPUs")
    model, batch = tiny_model("mixtral"), padded_batch(device=devices[0])
    if not hooks_come_first:
        spread(model, devices, tmp_path)
    with hooked(model):
        if hooks_come_first:
            spread(model, devices, tmp_path)
        sequences, expected = generate_and_tally(model, batch)
    np.testing.assert_array_equal(stored(), expected)
    assert torch.equal(model.generate(**batch, **GREEDY), sequences)


def test_identity_is_passed_on(collector, name):
    model = tiny_model()
    model.config._commit_hash = "0123abc"
    with instrument(model, model=name, endpoint=collector.url, replica="east", rank=1, ranks=2, role="draft"):
        model(**padded_batch())
    columns = "DISTINCT revision, replica, rank, ranks, role"
    assert collector.rows(f"SELECT {columns} FROM moe_windows WHERE model = '{name}:draft'") == [
        {"revision": "0123abc", "replica": "east", "rank": 1, "ranks": 2, "role": "draft"}
    ]


@pytest.mark.parametrize(
    "part",
    [
        "counting.cpu.CpuCounter.fold",
        "counting.step.Step.add",
        "counting.step.Step.add_cpu_time",
        "counting.step.Step.is_timed",
        "adapters.transformers.passes.find_padding",
        "adapters.transformers.generation._reporting",
        "delivery.stream.Stream.cut",
    ],
)
def test_a_fault_in_telemetry_never_reaches_the_model(part, hooked, messages, monkeypatch):
    model, batch = tiny_model(), padded_batch()
    model.generation_config.eos_token_id = 5
    unhooked = model.generate(**batch, **GREEDY)
    monkeypatch.setattr(f"moescope_hooks.{part}", lambda *_, **__: 1 / 0)
    with hooked(model):
        assert torch.equal(model.generate(**batch, **GREEDY), unhooked)
    (message,) = messages()
    assert "ZeroDivisionError" in message


def test_the_models_own_error_passes_and_recording_goes_on(hooked, stored):
    model, batch = tiny_model(), padded_batch()
    with hooked(model):
        with model.model.layers[1].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            model(**batch)
        model(**batch)
    assert stored().sum(axis=1).tolist() == [15 * TOP_K] * LAYERS


def test_experts_that_are_bypassed_are_reported_not_shown_as_idle(hooked, messages):
    model = tiny_model()
    model.model.layers[1].block_sparse_moe.forward = lambda hidden_states: hidden_states
    with hooked(model):
        model(**padded_batch())
    (message,) = messages()
    assert "layers [1] are not counted" in message


def test_continuous_batching_is_reported_not_miscounted(hooked, stored):
    model = tiny_model()
    config = transformers.GenerationConfig(max_new_tokens=2, do_sample=False, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=16)
    with hooked(model) as hooks:
        outputs = model.generate_batch([[5, 6, 7]], config, batching, progress_bar=False)
    assert [len(output.generated_tokens) for output in outputs.values()] == [2]
    assert "generate_batch() is not supported" in str(hooks.recorder.fault)
    assert not stored().any()


def test_picks_of_identity_experts_are_not_load(hooked, collector, name):
    sizes = {"num_layers": 2, "n_routed_experts": EXPERTS, "zero_expert_num": 8, "moe_topk": TOP_K}
    model = tiny_model(
        "longcat_flash", **sizes, ffn_hidden_size=16, expert_ffn_hidden_size=16, num_hidden_layers=4
    )
    batch = padded_batch()
    with hooked(model), RouterLog(model).listening() as log:
        model(**batch)
    expected = log.tally(batch["attention_mask"].bool(), layers=2)[0]
    assert 0 < expected.sum() < 2 * 15 * TOP_K
    np.testing.assert_array_equal(collector.counts(name, 2, EXPERTS), expected)


def test_layers_that_are_given_the_input_ids_are_not_taken_for_the_whole_model(hooked, stored):
    model = tiny_model("deepseek_v4", n_routed_experts=EXPERTS)
    with hooked(model):
        model(**padded_batch())
    assert stored().sum(axis=1).tolist() == [15 * TOP_K] * LAYERS


def test_experts_that_are_called_by_keyword(hooked, stored):
    def forward(hidden_states):
        _, weights, ids = block.gate(hidden_states)
        output = block.experts(hidden_states.flatten(0, 1), top_k_weights=weights, top_k_index=ids)
        return output.view_as(hidden_states)

    model, batch = tiny_model("mixtral"), padded_batch()
    block = model.model.layers[0].mlp
    block.forward = forward
    with hooked(model), RouterLog(model).listening() as log:
        model(**batch)
    np.testing.assert_array_equal(stored(), log.tally(batch["attention_mask"].bool())[0])


def test_expert_parallelism_is_refused():
    model = tiny_model("mixtral")
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
        for layer in model.model.layers:
            ALL_PARALLEL_STYLES["grouped_gemm"].shard_param(layer.mlp.experts, "down_proj", mesh)
        with pytest.raises(UnsupportedModelError, match="MixtralForCausalLM is split by expert parallelism"):
            instrument(model)
    finally:
        torch.distributed.destroy_process_group()
