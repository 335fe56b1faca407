"""The MoE layers that do not make the standard experts call: each is counted exactly, or refused by name."""

import types
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from transformers.integrations import mxfp4

from models import (
    EXPERTS,
    LAYERS,
    TOP_K,
    VOCABULARY,
    RouterLog,
    built,
    padded_batch,
    real_inputs,
    tiny_model,
)
from moescope_hooks import UnsupportedModelError, instrument

COMMON = {"vocab_size": VOCABULARY, "d_model": 16, "num_experts": EXPERTS, "decoder_start_token_id": 0}
ENCODER_DECODERS = {
    "switch_transformers": {
        **{"d_ff": 16, "num_heads": 2, "d_kv": 8, "expert_capacity": 1},
        **{"num_layers": 4, "num_sparse_encoder_layers": 2},
        **{"num_decoder_layers": 4, "num_sparse_decoder_layers": 2},
    },
    "nllb-moe": {
        **{f"{part}_layers": 4 for part in ("encoder", "decoder")},
        **{f"{part}_sparse_step": 2 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 16 for part in ("encoder", "decoder")},
        **{"moe_eval_capacity_token_fraction": 0.2, "init_std": 0.5, "pad_token_id": 0},
    },
}
SPARSE_LAYERS = [1, 3, 5, 7]  # the decoder's follow the encoder's four


@pytest.fixture
def hooked(collector, name):
    return lambda model: instrument(model, model=name, endpoint=collector.url)


@pytest.fixture
def stored(collector, name):
    """One column of `moe_expert_trace`, as `[layers, experts]`."""

    def read(column="token_count", layers=LAYERS):
        table = np.zeros((layers, EXPERTS))
        for row in collector.trace(name):
            gate_sum = (row["gate_score"] or 0) * row["token_count"]
            table[row["layer_idx"], row["expert_idx"]] += gate_sum if column == "gate_sum" else row[column]
        return table

    return read


def assert_counted_as_routed(model, hooked, stored, **inputs):
    with hooked(model) as hooks, RouterLog(model).listening() as log:
        model(**inputs)
    counts, gate_sums = log.tally(inputs["attention_mask"].bool())
    assert hooks.recorder.fault is None
    np.testing.assert_array_equal(stored(), counts)
    np.testing.assert_allclose(stored("gate_sum"), gate_sums, atol=1e-3)
    return counts, gate_sums


def test_llama4_picks_whose_score_underflows_are_still_load(hooked, stored):
    model = tiny_model("llama4_text")
    for layer in model.model.layers:
        layer.feed_forward.router.bias = nn.Parameter(torch.full([EXPERTS], -200.0))
    counts, gate_sums = assert_counted_as_routed(model, hooked, stored, **padded_batch())
    assert (counts.sum(), gate_sums.sum()) == (15 * TOP_K * LAYERS, 0)


def test_image_patches_are_tokens(hooked, stored):
    vision = {
        **dict.fromkeys(["hidden_size", "projector_input_dim", "projector_output_dim"], 16),
        **{"intermediate_size": 64, "vision_output_dim": 16, "num_hidden_layers": 1},
        **{"num_attention_heads": 2, "image_size": 16, "patch_size": 4},
    }
    text = tiny_model("llama4_text").config.to_dict()
    config = transformers.Llama4Config(text_config=text, vision_config=vision, image_token_index=1)
    model, batch = built(transformers.AutoModelForImageTextToText, config), padded_batch()
    batch["input_ids"][0, 1:5] = 1  # 16 patches, merged in fours
    with hooked(model), RouterLog(model).listening() as log:
        sequences = model.generate(**batch, pixel_values=torch.randn(1, 3, 16, 16), max_new_tokens=3)
    np.testing.assert_array_equal(stored(), log.tally(real_inputs(batch["attention_mask"], sequences))[0])
    assert stored().sum() == (15 + 3 * 2) * TOP_K * LAYERS


def encoder_decoder(family, **options):
    config = transformers.AutoConfig.for_model(family, **COMMON | ENCODER_DECODERS[family] | options)
    return built(transformers.AutoModelForSeq2SeqLM, config)


def watch_capacity_routers(model):
    """For each sparse layer, a list that fills with a call's logits and its weights, `[tokens, experts]`."""
    blocks = [module for module in model.modules() if type(module).__name__.endswith("SparseMLP")]
    calls = {layer: ([], []) for layer in SPARSE_LAYERS}
    for block, (logits, weights) in zip(blocks, calls.values(), strict=True):
        block.router.classifier.register_forward_hook(
            lambda _, __, out, logits=logits: logits.append(out.detach().view(-1, EXPERTS))
        )
        block.experts.register_forward_pre_hook(
            lambda _, args, weights=weights: weights.append(
                (args[1][:, 0] * args[2] if args[1].ndim == 3 else args[2]).detach()
            )
        )
    return calls


def tally_with_drops(calls, encoder_real, decoder_real, top_k):
    """Picks kept, picks dropped and gate sums. A pick is dropped if the experts get no weight for it."""
    kept, dropped, gate_sums = np.zeros((3, 8, EXPERTS))
    for layer, (all_logits, all_weights) in calls.items():
        real = encoder_real if layer < 4 else decoder_real
        for logits, weights, is_real in zip(
            all_logits, all_weights, real.chunk(len(all_logits), dim=1), strict=True
        ):
            for token in is_real.flatten().nonzero()[:, 0]:
                for expert in logits[token].argsort(descending=True)[:top_k].tolist():
                    (kept if weights[token, expert] else dropped)[layer, expert] += 1
                    gate_sums[layer, expert] += weights[token, expert].item()
    return kept, dropped, gate_sums


@pytest.mark.parametrize(("family", "top_k"), [("switch_transformers", 1), ("nllb-moe", 2)])
@pytest.mark.parametrize("call", ["forward", "generate"])
def test_an_encoder_and_a_decoder_with_capacity_drops(family, top_k, call, hooked, stored):
    model, batch = encoder_decoder(family), padded_batch(side="right")
    targets, target_mask = padded_batch(lengths=(2, 4, 3), side="right").values()
    options = {"max_new_tokens": 4, "eos_token_id": [VOCABULARY]}
    options["eos_token_id"] = [model.generate(**batch, **options)[0, 2].item()]
    calls = watch_capacity_routers(model)
    with hooked(model):
        if call == "forward":
            model(**batch, decoder_input_ids=targets, decoder_attention_mask=target_mask)
        else:
            sequences = model.generate(**batch, **options)
            target_mask = real_inputs(torch.ones(3, 1), sequences, options["eos_token_id"])
    kept, dropped, gate_sums = tally_with_drops(calls, batch["attention_mask"], target_mask, top_k)
    np.testing.assert_array_equal(stored(layers=8), kept)
    np.testing.assert_array_equal(stored("dropped_count", 8), dropped)
    np.testing.assert_allclose(stored("gate_sum", 8), gate_sums, atol=1e-3)
    never_drops = family == "switch_transformers" and transformers.__version__.startswith("5.17")
    assert dropped.any() or never_drops


def test_experts_that_are_modules_are_timed_one_by_one(hooked, collector, name):
    model, batch = encoder_decoder("switch_transformers"), padded_batch(lengths=(7, 7))
    with hooked(model):
        model.encoder(**batch)
    rows = [row for row in collector.trace(name) if row["token_count"]]
    assert rows
    assert all(row["latency_is_measured"] and row["latency_us"] > 0 for row in rows)


def test_nllb_moe_has_no_times_per_expert_while_it_runs_the_wrong_modules(hooked, collector, name):
    model, ran = encoder_decoder("nllb-moe"), set()
    for key, expert in model.model.encoder.layers[1].ffn.experts.items():
        expert.register_forward_hook(lambda *_, key=key: ran.add(key))
    with hooked(model):
        model.model.encoder(**padded_batch())
    rows = [row for row in collector.trace(name) if row["layer_idx"] == 1 and row["token_count"]]
    assert len(rows) > 2
    assert ran == {"expert_0", "expert_1"}  # once transformers mends this, time its experts as Switch's
    assert all(row["latency_us"] > 0 and not row["latency_is_measured"] for row in rows)


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable:FutureWarning")
@pytest.mark.parametrize("family", ["llama4_text", *ENCODER_DECODERS])
def test_reading_the_routing_leaves_checkpointed_gradients_alone(family, hooked, collector, name):
    def gradients():
        torch.manual_seed(0)
        loss = model(**batch, labels=batch["input_ids"], use_cache=False).loss
        loss.backward()
        found = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        model.zero_grad()
        return torch.cat(found)

    model = (encoder_decoder if family in ENCODER_DECODERS else tiny_model)(family).train()
    model.gradient_checkpointing_enable()
    batch = padded_batch(lengths=(5, 5))
    unhooked = gradients()
    with hooked(model):
        assert torch.equal(gradients(), unhooked)
    audit = collector.rows(
        f"SELECT sum(tokens) AS n FROM moe_layer_audit WHERE model = '{name}' GROUP BY layer_idx"
    )
    assert {int(row["n"]) for row in audit} == {10}


class TritonKernels:
    """Stands in for the hub's GPU kernels. It routes by another rule than the router, as ties can."""

    def __init__(self):
        self.choices = []
        self.routing = SimpleNamespace(routing=self.sort_by_expert)
        self.swiglu = SimpleNamespace(swiglu_fn=None)
        self.matmul_ogs = SimpleNamespace(
            FnSpecs=lambda *_: None, FusedActivation=lambda *_: None, matmul_ogs=lambda x, *_, **__: x
        )

    def sort_by_expert(self, logits, top_k):
        chosen, ids = (-logits).topk(top_k)
        gates = chosen.softmax(dim=1)
        self.choices.append((ids.tolist(), gates.tolist()))
        order = ids.flatten().argsort(stable=True).int()
        places = order.argsort().int()
        histogram = ids.flatten().bincount(minlength=EXPERTS).int()
        return (
            SimpleNamespace(gate_scal=gates.flatten()[order], expt_hist=histogram, n_expts_act=top_k),
            SimpleNamespace(src_indx=order, dst_indx=places),
            SimpleNamespace(src_indx=places, dst_indx=order),
        )


class CPUMegaBlocksMoeMLP:
    """Stands in for the hub kernel, which reads the router's weights and calls neither of the modules."""

    def forward(self, hidden_states):
        logits = nn.functional.linear(hidden_states.flatten(0, 1), self.router.weight, self.router.bias)
        chosen, ids = logits.topk(TOP_K)
        self.choices.append((ids.tolist(), chosen.softmax(dim=1).tolist()))
        return hidden_states, None


@pytest.fixture
def quantized(monkeypatch):
    """gpt-oss as transformers converts it to MXFP4, with only the hub's kernels replaced."""
    kernels, model = TritonKernels(), tiny_model("gpt_oss")
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", lambda *_, **__: kernels)
    monkeypatch.setattr(mxfp4, "triton_kernels_hub", None, raising=False)
    mxfp4.replace_with_mxfp4_linear(model, transformers.Mxfp4Config())
    for layer in model.model.layers:
        layer.mlp.experts.to_empty(device="cpu")
    return model


def assert_counted_as_chosen(model, choices, hooked, stored):
    batch, log = padded_batch(), RouterLog(model)
    with hooked(model):
        model(**batch)
    log.choices = {layer: [choice] for layer, choice in enumerate(choices)}
    counts, gate_sums = log.tally(batch["attention_mask"].bool())
    assert counts.sum() == 15 * TOP_K * LAYERS
    np.testing.assert_array_equal(stored(), counts)
    np.testing.assert_allclose(stored("gate_sum"), gate_sums, atol=1e-3)


def test_mxfp4_on_triton_is_counted_as_the_kernel_routed(quantized, hooked, stored):
    for layer in quantized.model.layers:  # newer versions take this path only for input that is on a GPU
        layer.post_attention_layernorm.register_forward_hook(
            lambda _, __, x: SimpleNamespace(device=torch.device("cuda"), shape=x.shape, reshape=x.reshape)
        )
    assert_counted_as_chosen(quantized, mxfp4.triton_kernels_hub.choices, hooked, stored)


@pytest.mark.parametrize("weights", ["mxfp4", "plain"])
def test_gpt_oss_on_megablocks(weights, quantized, hooked, stored, monkeypatch):
    model, choices = quantized if weights == "mxfp4" else tiny_model("gpt_oss"), []
    for layer in model.model.layers:
        layer.mlp.choices = choices
        if type(layer.mlp).__name__ == "Mxfp4GptOssMLP":  # which loads the kernel itself
            monkeypatch.setattr(mxfp4, "_MEGABLOCKS", mxfp4.MegaBlocks(CPUMegaBlocksMoeMLP.forward, None))
        else:
            layer.mlp.forward = types.MethodType(
                CPUMegaBlocksMoeMLP.forward, layer.mlp
            )  # as kernelize() does
    assert_counted_as_chosen(model, choices, hooked, stored)


def with_one_layer_of_jetmoe():
    model = tiny_model("mixtral")
    model.model.layers[1].mlp = tiny_model("jetmoe").model.layers[0].mlp
    return model


def with_two_sets_of_experts():
    model = tiny_model("mixtral")
    model.model.layers[1].vision_mlp = tiny_model("mixtral").model.layers[0].mlp
    return model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tiny_model("llama"), "LlamaForCausalLM has no Mixture-of-Experts layer"),
        (lambda: tiny_model("jetmoe"), "JetMoeForCausalLM has MoE layers of a kind .*JetMoeParallelExperts"),
        (lambda: tiny_model("doge", is_moe=True, num_experts=16), "DogeForCausalLM .*DogeCDMoE"),
        (with_one_layer_of_jetmoe, "MixtralForCausalLM has MoE layers of a kind .*JetMoeParallelExperts"),
        (with_two_sets_of_experts, r"several sets of experts in one layer .*layers\.1\.vision_mlp"),
        (lambda: nn.ModuleDict({"a": tiny_model(), "b": tiny_model()}), r"several parts \(a.model, b.model"),
        (lambda: encoder_decoder("nllb-moe", second_expert_policy="random"), "NllbMoe.*second_expert_policy"),
    ],
)
def test_what_cannot_be_counted_is_refused_by_name(build, message):
    model = build()
    with pytest.raises(UnsupportedModelError, match=message):
        instrument(model)


@pytest.mark.parametrize("family", ["granitemoe", "llama4_text"])
def test_a_layers_time_is_that_of_its_own_experts(family, collector, name, select, monkeypatch):
    now_ns, model = [1], tiny_model(family)
    for clock in ("time", "moescope_hooks.adapters.transformers.passes"):
        monkeypatch.setattr(f"{clock}.perf_counter_ns", lambda: now_ns[0])
    for path, module in model.named_modules():
        took_ns = 1000 * (int(path.split(".")[2]) + 1) if path.endswith(".experts") else 0
        module.register_forward_hook(lambda *_, took_ns=took_ns: now_ns.append(now_ns.pop() + took_ns))
    with instrument(model, model=name, endpoint=collector.url):
        model(**padded_batch())
    assert select("layer_idx, latency_us", "moe_layer_audit") == [(0, 1), (1, 2), (2, 3)]
