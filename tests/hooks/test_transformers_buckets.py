"""The phase, tenant and request id of the tokens of a transformers model."""

import threading

import pytest
import torch
import transformers

from models import CACHE, VOCABULARY, padded_batch, tiny_model, tokens_by
from moescope_hooks import instrument

FOUR_NEW = {"max_new_tokens": 4, "do_sample": False, "eos_token_id": [VOCABULARY]}


@pytest.fixture
def hooked(collector, name):
    return lambda model, **options: instrument(model, model=name, endpoint=collector.url, **options)


@pytest.fixture
def phases(collector, name):
    return lambda: {phase: count for (phase,), count in tokens_by(collector, name, "phase").items()}


@pytest.mark.parametrize(
    ("lengths", "options", "prefill", "decode"),
    [
        ((7, 3, 5), {}, 15, 9),
        ((7, 3, 5), {"eos_token_id": None}, 15, 9),
        ((1, 1), {}, 2, 6),
        ((7, 3, 5), {"prefill_chunk_size": 3}, 15, 9),  # the last chunk is one token long
        ((7, 3, 5), {"cache_implementation": "static", "disable_compile": True}, 15, 9),
        ((7, 3, 5), {"num_beams": 2}, 30, 18),
        ((4,), {"use_cache": False}, 4, 5 + 6 + 7),
    ],
)
def test_generate_prefills_until_the_first_new_token(lengths, options, prefill, decode, hooked, phases):
    model = tiny_model()
    with hooked(model):
        for _ in range(2):
            model.generate(**padded_batch(lengths), **FOUR_NEW | options)
    assert phases() == {"prefill": 2 * prefill, "decode": 2 * decode}


def test_verifying_a_draft_is_decoding(hooked, phases):
    model, lengths = tiny_model(), []
    model.model.embed_tokens.register_forward_hook(lambda _, args, __: lengths.append(args[0].shape[1]))
    draft = tiny_model(num_hidden_layers=1)
    draft.generation_config.assistant_confidence_threshold = 0
    with hooked(model):
        model.generate(**padded_batch((5,)), **FOUR_NEW | {"max_new_tokens": 8}, assistant_model=draft)
    assert max(lengths[1:]) > 1
    assert phases() == {"prefill": lengths[0], "decode": sum(lengths[1:])}


@pytest.mark.parametrize("kind", [transformers.DynamicCache, transformers.StaticCache])
@pytest.mark.parametrize("family", ["granitemoe", "qwen3_next"])
def test_a_bare_pass_decodes_if_it_adds_one_token_to_a_cache_in_use(kind, family, hooked, phases):
    model = tiny_model(family)
    cache = kind(config=model.config, **{"max_cache_len": 16} if kind is transformers.StaticCache else {})
    with hooked(model), torch.no_grad():
        model(torch.tensor([[5]]), use_cache=False)
        for ids in ([5], [6, 7, 8], [9], [10]):
            model(torch.tensor([ids]), **{CACHE: cache})
    assert phases() == {"prefill": 1 + 1 + 3, "decode": 2}


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"num_return_sequences": 2, "do_sample": True}])
def test_each_row_is_counted_for_its_tenant_and_request(options, hooked, collector, name):
    model, copies = tiny_model(), 2 if options else 1
    labels = {"tenants": ["acme", "zenith", "acme"], "ids": ["r1", "r2", "r3"]}
    with hooked(model, sample_rate=1) as hooks:
        with hooks.requests(**labels):
            model.generate(**padded_batch(), **FOUR_NEW | options)
        model(**padded_batch())
    expected = {("", "", "prefill"): 15}
    for tenant, request, length in zip(*labels.values(), (7, 3, 5), strict=True):
        expected |= {(tenant, request, "prefill"): copies * length, (tenant, request, "decode"): copies * 3}
    assert tokens_by(collector, name, "tenant", "request_id", "phase") == expected


def test_labels_keep_to_their_thread(hooked, collector, name):
    model = tiny_model()
    with hooked(model) as hooks, hooks.requests(tenants=["acme"]):
        model(**padded_batch((4,)))
        other = threading.Thread(target=model, kwargs=padded_batch((3,)))
        other.start()
        other.join()
    assert tokens_by(collector, name, "tenant") == {("acme",): 4, ("",): 3}


def test_labels_that_do_not_fit_the_batch_go_to_nobody(hooked, collector, name, messages):
    model = tiny_model()
    with hooked(model) as hooks, hooks.requests(tenants=["acme", "zenith"]):
        model(**padded_batch((2, 1)))
        model(**padded_batch((7, 3, 5)))
    assert tokens_by(collector, name, "tenant") == {("acme",): 2, ("zenith",): 1, ("",): 15}
    assert "went unlabelled" in messages()[0]


@pytest.mark.parametrize(
    "labels", [{}, {"ids": []}, {"tenants": "acme"}, {"ids": [1]}, {"tenants": ["a"], "ids": ["r1", "r2"]}]
)
def test_malformed_labels_are_refused(labels, hooked):
    refusal = pytest.raises((TypeError, ValueError), match="each row of the batch")
    with hooked(tiny_model()) as hooks, refusal, hooks.requests(**labels):
        pass
