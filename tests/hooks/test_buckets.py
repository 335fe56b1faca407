"""Each token is in exactly one bucket, however many tenants and requests there are."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from moescope_hooks import Request
from moescope_hooks.counting.buckets import BucketTable
from support import wait_until

LABELS = "phase, tenant, request_id, sum(token_count)"


def ones(tokens, device="cpu"):
    return torch.ones((tokens, 1), dtype=torch.int64, device=device)


def test_a_mixed_batch_is_split_by_phase_tenant_and_request(new_recorder, select, device):
    requests = [
        Request(1, "decode", "acme", "a"),
        Request(3, "prefill", "acme"),
        Request(2, "prefill", id="c"),
    ]
    with new_recorder(sample_rate=1) as recorder:
        with recorder.step(requests=requests, padding=torch.arange(8) == 2):
            recorder.record(0, torch.tensor([[0], [1], [1], [1], [2], [2], [3], [3]], device=device))
        with recorder.step(phase="decode"):
            recorder.record(0, ones(7, device))
        with recorder.step(phase="decode", requests=[Request(4, tenant="zeta")]):
            recorder.record(0, ones(4, device))
        recorder.record(0, ones(9, device))
    assert select("expert_idx, " + LABELS) == [
        (0, "decode", "acme", "a", 1),
        (1, "", "", "", 9),
        (1, "decode", "", "", 7),
        (1, "decode", "zeta", "", 4),
        (1, "prefill", "acme", "", 2),
        (2, "prefill", "", "c", 2),
    ]
    assert select("sum(tokens), sum(padding_tokens)", "moe_layer_audit") == [(25, 3)]


def test_one_request_in_a_hundred_is_sampled_and_every_rank_agrees(new_recorder, select):
    requests = [Request(1, "decode", id=f"chatcmpl-{number}") for number in range(2000)]
    for rank in range(2):
        with new_recorder(rank=rank, ranks=2) as recorder, recorder.step(requests=requests):
            recorder.record(0, ones(2000))
    *sampled, rest = sorted(tokens for _, tokens in select("request_id, sum(token_count)"))
    assert 10 <= len(sampled) <= 30
    assert (set(sampled), rest) == ({2}, 4000 - 2 * len(sampled))


def test_tenants_past_the_limit_go_to_other_and_get_a_turn_later(new_recorder, select):
    recorder = new_recorder(max_buckets=8, window_s=0.02)
    with recorder.step(requests=[Request(1, "decode", f"tenant-{number}") for number in range(100)]):
        recorder.record(0, ones(100))
    wait_until(lambda: recorder._ledger.buckets.extent() == 3)
    with recorder.step(requests=[Request(5, "decode", "late")]):
        recorder.record(0, ones(5))
    recorder.close()
    assert select("tenant, sum(token_count)") == [
        ("late", 5),
        ("other", 98),
        ("tenant-0", 1),
        ("tenant-1", 1),
    ]


def test_a_running_request_leaves_other_once_there_is_room():
    table, late = BucketTable(7, sample_rate=0), [Request(1, "decode", "late")]
    table.assign([Request(1, "decode", "early")])
    tenants = []
    for _ in range(2):
        bucket = int(table.assign(late).description[1])
        tenants.append(table.labels()[bucket].tenant)
        table.mark()
        table.sweep()
    assert tenants == ["other", "late"]


def test_buckets_that_are_reused_never_mix_requests(new_recorder, select, device):
    with new_recorder(sample_rate=1, max_buckets=16, window_s=0.001) as recorder:
        for number in range(1, 400):
            with recorder.step(requests=[Request(number, "prefill", id=str(number))]):
                recorder.record(0, ones(number, device))
            if number % 50 == 0:
                wait_until(lambda: recorder._ledger.buckets.extent() == 3)
    sampled = select("toUInt64(request_id), sum(token_count)", where="request_id != ''")
    assert len(sampled) >= 64
    assert all(number == tokens for number, tokens in sampled)
    assert select("sum(token_count)") == [(sum(range(400)),)]


def test_labels_from_clients_cannot_end_the_recording(new_recorder, select):
    requests = [Request(1, "", "a\x1b[2J\ud800", "x" * 1000), Request(1, "", None, 17), Request(1, id=None)]
    with new_recorder(sample_rate=1) as recorder, recorder.step(requests=requests):
        recorder.record(0, ones(3))
    assert select("tenant, request_id") == [("", ""), ("", "17"), ("a\ufffd[2J\ufffd", "x" * 256)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"phase": "training"}, "phase must be"),
        ({"requests": [Request(2, "Decode")]}, "phase must be"),
        ({"requests": [Request(3)]}, "the requests have 3 tokens, but the layer has 2"),
        ({"requests": [Request(-1)]}, "0 or more tokens"),
        ({"requests": [Request(2**40)]}, "at most"),
    ],
)
def test_requests_that_do_not_fit_the_step_are_a_fault(new_recorder, select, options, cause):
    with new_recorder() as recorder, recorder.step(**options):
        recorder.record(0, ones(2))
    assert cause in str(recorder.fault)
    assert select(LABELS) == []


def test_compiled_layers_take_the_requests_of_the_step_around_them(new_recorder, select):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def layer(scores):
        recorder.record(0, scores.topk(1).indices)
        return scores + 1

    with new_recorder() as recorder:
        for tenant in ("acme", "zeta"):
            with recorder.step(requests=[Request(2, "decode", tenant)]):
                layer(torch.rand(3, 4))
        with recorder.step(phase="prefill"):
            layer(torch.rand(3, 4))
    assert select(LABELS) == [("decode", "acme", "", 2), ("decode", "zeta", "", 2), ("prefill", "", "", 3)]


def test_phases_and_mistakes_do_not_reach_the_compiler(new_recorder, select):
    graphs = []

    @torch.compile(fullgraph=True, backend=lambda graph, _: (graphs.append(graph), graph)[1])
    def layer(scores):
        recorder.record_map(0, scores)
        return scores + 1

    with new_recorder() as recorder:
        for phase in ("", "prefill", "decode"):
            with recorder.step(phase=phase):
                layer(torch.eye(4))
        assert len(graphs) == 1
        layer(torch.eye(3))
        with recorder.step(phase=None):
            layer(torch.eye(4))
    assert "routing_map must be [tokens, 4]" in str(recorder.fault)
    assert select("phase, sum(token_count)") == [("", 4), ("decode", 4), ("prefill", 4)]


requests = st.builds(
    Request,
    st.integers(0, 3),
    st.sampled_from(["", "prefill", "decode"]),
    st.sampled_from(["", "other", *"abcdef"]),
    st.sampled_from(["", *"0123456"]),
)


@given(
    st.integers(6, 14), st.lists(st.lists(requests, max_size=9) | st.sampled_from(["mark", "sweep", "end"]))
)
def test_a_token_keeps_a_true_label_for_as_long_as_its_batch_runs(capacity, events):
    table, running, is_marked = BucketTable(capacity, sample_rate=1), [], False
    for event in events:
        if event == "mark":
            table.mark()
            is_marked = True
        elif event == "sweep" and is_marked:
            table.sweep()
            is_marked = False
        elif event == "end":
            running = running[1:]
        elif isinstance(event, list):
            running.append((event, table.assign(event)))
        labels = table.labels()
        assert table.extent() <= capacity
        assert max(Counter(labels.values()).values()) == 1
        for batch_requests, batch in running:
            owners = [request for request in batch_requests for _ in range(request.tokens)]
            for owner, bucket in zip(owners, batch.description[1:].tolist(), strict=True):
                assert tuple(vars(labels[bucket]).values()) in {
                    owner[1:],
                    (owner.phase, owner.tenant, ""),
                    (owner.phase, "other", ""),
                }
