"""Under torch.compile the hooks neither break the model nor miss a token."""

from contextlib import nullcontext

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounter

from models import CACHE, EXPERTS, TOP_K, RouterLog, padded_batch, tiny_model, tokens_by
from moescope_hooks import Recorder, instrument


@pytest.fixture
def model():
    torch.compiler.reset()
    model = tiny_model(num_hidden_layers=2)
    model.set_experts_implementation("batched_mm")  # the default does not compile in float32
    with torch.no_grad():
        yield model


@pytest.fixture
def tokens(collector, name):
    return lambda: (collector.counts(name, 2, EXPERTS).sum(axis=1) / TOP_K).tolist()


def whole(model):
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def with_a_graph_break(model):
    attention = model.model.layers[0].self_attn
    attention.forward = torch.compiler.disable(attention.forward)
    return torch.compile(model, backend="eager")


def layer_by_layer(model):
    for layer in model.model.layers:
        layer.compile(backend="eager")
    return model


@pytest.mark.parametrize("compiler", [whole, with_a_graph_break, layer_by_layer])
def test_a_model_that_was_compiled_and_run_before_it_was_hooked(compiler, model, collector, name, tokens):
    compiled, batch = compiler(model), padded_batch()
    unhooked = compiled(**batch).logits
    with instrument(model, model=name, endpoint=collector.url):
        for _ in range(2):
            assert torch.equal(compiled(**batch).logits, unhooked)
    assert tokens() == [2 * 15] * 2


@pytest.mark.parametrize("options", [{}, {"prefill_chunk_size": 4}], ids=str)
def test_generation_that_compiles_itself(options, model, collector, name):
    config = transformers.CompileConfig(backend="eager", mode=None, fullgraph=True)
    config._compile_all_devices = True  # as it does unasked on a GPU
    options = options | {"max_new_tokens": 4, "cache_implementation": "static", "compile_config": config}
    batch = padded_batch()
    with instrument(model, model=name, endpoint=collector.url) as hooks:
        with hooks.requests(tenants=["a", "b", "a"]):
            model.generate(**batch, **options)
        with hooks.requests(tenants=["c", "c", "c"]):
            model.generate(**batch, **options)
        model.generate(**batch, **options)
        model(**batch)
    assert tokens_by(collector, name, "tenant", "phase") == {
        **{("a", "prefill"): 12, ("a", "decode"): 6, ("b", "prefill"): 3, ("b", "decode"): 3},
        **{("c", "prefill"): 15, ("c", "decode"): 9, ("", "prefill"): 30, ("", "decode"): 9},
    }


@pytest.mark.parametrize("compiler", [whole, with_a_graph_break, layer_by_layer])
def test_compiled_passes_have_a_phase_and_labels(compiler, model, collector, name):
    compiled, ids = compiler(model), padded_batch(lengths=(4, 4))["input_ids"]
    cache = transformers.DynamicCache(config=model.config)
    with instrument(model, model=name, endpoint=collector.url) as hooks:
        compiled(ids, **{CACHE: cache})
        for tenants in (["a", "b"], ["b", "c"]):
            with hooks.requests(tenants=tenants):
                compiled(ids[:, :1], **{CACHE: cache})
    assert tokens_by(collector, name, "tenant", "phase") == {
        ("", "prefill"): 8,
        ("a", "decode"): 1,
        ("b", "decode"): 2,
        ("c", "decode"): 1,
    }


@pytest.mark.parametrize("by_layer", [False, True])
def test_hooks_add_no_compilation(by_layer, collector, name, messages):
    def graphs_compiled(hooks):
        torch.compiler.reset()
        model, backend = tiny_model(), CompileCounter()
        model.set_experts_implementation("batched_mm")
        for part in model.model.layers if by_layer else [model]:
            part.compile(backend=backend, fullgraph=True)
        with hooks(model):
            for longest in (7, 7, 9):
                model(**padded_batch(lengths=(longest, 3)), use_cache=False)
        return backend.frame_count

    hooked = graphs_compiled(lambda model: instrument(model, model=name, endpoint=collector.url))
    assert hooked == graphs_compiled(nullcontext)
    assert collector.counts(name, 3, EXPERTS).sum(axis=1).tolist() == [32 * TOP_K] * 3
    assert not messages()


def test_llama4_compiles_whole(collector, name):
    model, batch = tiny_model("llama4_text", num_hidden_layers=2), padded_batch()
    with torch.no_grad():
        with RouterLog(model).listening() as log:
            model(**batch)
        with instrument(model, model=name, endpoint=collector.url):
            whole(model)(**batch)
    expected = log.tally(batch["attention_mask"].bool(), layers=2)[0]
    assert collector.counts(name, 2, EXPERTS).tolist() == expected.tolist()


@pytest.mark.parametrize("step_is_compiled", [False, True])
def test_a_recorder_inside_compiled_code(step_is_compiled, collector, name, tokens):
    def layers(scores):
        for layer in range(2):
            gates, ids = scores.topk(TOP_K)
            with recorder.timed(layer):
                recorder.record(layer, ids, gates)
        return scores + 1

    def step(scores, run=layers):
        with recorder.step(padding=torch.arange(5) < 2):
            return run(scores)

    compiled = torch.compile(step if step_is_compiled else layers, fullgraph=True, backend="aot_eager")
    with Recorder(model=name, layers=2, experts=EXPERTS, endpoint=collector.url) as recorder:
        for _ in range(3):
            scores = torch.rand(5, EXPERTS)
            compiled(scores) if step_is_compiled else step(scores, compiled)
    assert tokens() == [3 * 3] * 2
