"""NumPy and JSON files: counts, and the ids that each token picked."""

import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moescope_collector.errors import UserError
from moescope_collector.files import Choice, checks, read_file, read_plan, read_routing

COUNTS = np.array([[[0, 0, 0], [4, 1, 1]], [[0, 0, 0], [0, 0, 0]], [[0, 0, 0], [2, 2, 5]]])


@pytest.fixture
def saved(tmp_path):
    """An array as .npy, arrays by name as .npz, or bytes and text as they are. The name tells nothing."""

    def save(content=None, **arrays):
        with (path := tmp_path / "routing").open("wb") as file:
            if isinstance(content, str | bytes):
                file.write(content.encode() if isinstance(content, str) else content)
            elif content is None:
                np.savez_compressed(file, **arrays)
            else:
                np.save(file, content)
        return path

    return save


def picks(seed, tokens=50, layers=3, experts=16, top_k=4):
    return np.random.default_rng(seed).random((tokens, layers, experts)).argsort()[..., :top_k]


def refusal(path, **options):
    with pytest.raises(UserError) as error:
        read_routing(path, **options)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", "f8"])
def test_counts_keep_their_zero_windows_and_layers(saved, dtype):
    for path in (lambda: saved(counts=COUNTS.astype(dtype)), lambda: saved(np.asfortranarray(COUNTS, dtype))):
        history = read_routing(path())
        assert history.counts.dtype == np.float64
        assert (history.counts.tolist(), history.starts_s.tolist()) == (COUNTS.tolist(), [0, 10, 20])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("as_type", [None, np.int64, str])
def test_times_may_be_dates_or_numbers_of_any_unit(saved, unit, as_type):
    seconds = 1_800_000_000 + np.array([0, 5, 600])
    dates = seconds.astype("M8[s]").astype(f"M8[{unit}]")
    path = saved(counts=COUNTS, timestamps=dates if as_type is None else dates.astype(as_type))
    assert read_routing(path).starts_s.tolist() == seconds.tolist()
    assert read_file(path).routing(Choice(last_s=60), None).history.counts.tolist() == COUNTS[2:].tolist()


@given(st.integers(1, 30), st.integers(1, 40))
def test_joined_spans_keep_the_order_and_every_pick(tmp_path_factory, windows, max_spans):
    counts = np.random.default_rng(windows).integers(200, 256, (windows, 2, 3), np.uint8)
    np.savez(path := tmp_path_factory.getbasetemp() / "joined.npz", counts=counts, gate_sums=counts / 4)
    history = read_routing(path, max_spans=max_spans)
    assert len(history) == min(windows, max_spans)
    starts = (history.starts_s // 10).astype(int)
    assert history.counts.tolist() == np.add.reduceat(counts.astype(int), starts).tolist()
    assert history.gate_sums.tolist() == (history.counts / 4).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sglangs_json_may_hold_means(saved, encoding):
    text = "\r\n" + json.dumps({"logical_count": [[0, 0], [1.5, 2]], "rank": None}, indent=1)
    assert read_routing(saved(text.encode(encoding))).counts.tolist() == [[[0, 0], [1.5, 2]]]


@pytest.mark.parametrize("seed", range(3))
def test_ids_are_counted_without_padding_and_dense_layers(saved, seed):
    ids, gates = picks(seed), np.random.default_rng(seed).random((50, 3, 4))
    ids[:, 0], ids[7], ids[9, 1, 3] = 0, -1, -1
    counts, weights = np.zeros((2, 3, 20))
    for token, layer, pick in np.argwhere(ids >= 0):
        counts[layer, ids[token, layer, pick]] += layer > 0
        weights[layer, ids[token, layer, pick]] += gates[token, layer, pick] * (layer > 0)
    history = read_routing(saved(routed_experts=ids, gates=gates), experts=20)
    assert len(history) > 1
    assert history.counts.sum(axis=0).tolist() == counts.tolist()
    assert history.gate_sums.sum(axis=0) == pytest.approx(weights)


def test_an_array_that_could_be_counts_or_ids_needs_the_number_of_experts(saved):
    path = saved(ids := picks(0) % 5)
    assert "--experts 4 means counts, and more means ids" in refusal(path)
    assert read_routing(path, experts=4).counts.tolist() == ids.tolist()
    assert read_routing(saved(picks(0)), experts=16).counts.sum(axis=(0, 2)).tolist() == [200] * 3
    assert "Going by the highest id, a layer has 16" in read_file(saved(ids=picks(0))).notes[0]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("shape", "experts"), [((40, 58, 8), 256), ((300, 32, 2), 8), ((100, 24, 8), 32), ((2000, 6), 64)]
)
def test_ids_with_no_name_are_known_by_never_repeating(saved, shape, experts, is_sorted):
    random = np.random.default_rng(0)
    scores = random.gumbel(size=(*shape[:-1], experts)) + random.normal(size=(*shape[1:-1], experts))
    ids = np.argsort(-scores)[..., : shape[-1]]
    counts = read_routing(saved(np.sort(ids) if is_sorted else ids)).counts
    assert counts.sum(axis=(0, 1)).tolist() == np.bincount(ids.ravel()).tolist()


@pytest.mark.parametrize("mean", [30, 100, 3000])
@pytest.mark.parametrize("shape", [(32, 8), (36, 32), (48, 16), (20, 32, 8), (500, 4, 8), (12, 24, 32)])
def test_counts_with_no_name_need_no_flag(saved, shape, mean):
    random = np.random.default_rng(0)
    counts = random.poisson(mean * random.lognormal(0, 0.5, shape[-2:]), shape)
    assert read_routing(saved(counts)).counts.reshape(shape).tolist() == counts.tolist()


def test_counts_with_no_pattern_are_known_by_their_repeats(saved):
    counts = np.random.default_rng(0).integers(0, 1000, (6, 4, 16))
    assert read_routing(saved(counts)).counts.tolist() == counts.tolist()


def test_counts_of_few_experts_are_known_by_their_equal_sums(saved):
    counts = np.random.default_rng(0).multinomial(4000, np.arange(1, 9) / 36, 32)
    assert read_routing(saved(counts)).counts.tolist() == [counts.tolist()]


def test_ids_beside_the_counts_of_each_request_add_gate_weights_but_no_picks(saved):
    ids = picks(1)
    counts = np.array(
        [
            [np.bincount(each[:, layer].ravel(), minlength=16) for layer in range(3)]
            for each in np.split(ids, 5)
        ]
    )
    sample = {"ids": ids[:20], "gates": np.full((20, 3, 4), 0.25, np.float16), "request_tokens": [10, 10]}
    history = read_routing(saved(request_counts=counts, **sample))
    assert history.counts.tolist() == counts.tolist()
    assert history.gate_sums[:2].tolist() == (counts[:2] / 4).tolist()
    assert np.isnan(history.gate_sums[2:]).all()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"counts": [[1, 2], [3, -4]]}, "counts at layer 1, expert 1 is negative: -4"),
        ({"counts": [[[1, 2]], [[np.nan, 1]]]}, "window 1, layer 0, expert 0 is not a finite number"),
        ({"counts": np.array([[1, np.inf]], np.float16)}, "is not a finite number"),
        ({"counts": [[1e300]]}, "is above"),
        ({"counts": [[0, 0]]}, "all zero"),
        ({"counts": [1, 2]}, "must be [layers, experts] or"),
        ({"counts": np.zeros((0, 3))}, "is empty"),
        ({"counts": [[True]]}, "must hold numbers"),
        ({"counts": np.array([[1], [1, 2]], object)}, "pickled objects, as a ragged array does"),
        ({"counts": np.ones((2000, 1))}, "2,000 layers"),
        ({"counts": [[1]], "logical_count": [[1]]}, "both counts and logical_count"),
        ({"counts": COUNTS, "timestamps": [1, 2]}, "timestamps has shape [2], but must have [3]"),
        ({"counts": COUNTS, "timestamps": [1, 3, 2]}, "timestamps at window 2 is earlier"),
        ({"counts": COUNTS, "layer_ids": [3, 3]}, "a layer twice"),
        ({"weights": [[1]]}, "It has 'weights'"),
        ({"ids": [[[0, 1.5]]]}, "token 0, layer 0, pick 1 is not a whole number"),
        ({"ids": [[[0, 60_000]]]}, "is 60,000. If a layer has that many"),
        ({"ids": [[[0, 9]]], "experts": 8}, "is above 7: 9"),
        ({"ids": [[[0, -2]]]}, "is below -1"),
        ({"ids": [[[0, 0]]]}, "all zero"),
        ({"ids": [[[3, 3]]]}, "pick one expert twice"),
        ({"ids": [[[0, 1]]], "request_tokens": [5]}, "adds up to 5"),
    ],
)
def test_a_bad_array_is_named_with_the_place(saved, arrays, cause):
    assert cause in refusal(saved(**arrays))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"logical_count": [[1, 2], [3]]}', "ragged: logical_count[1] has 1 values, where the first has 2"),
        ('{"logical_count": [[1, 2], 3]}', "ragged: logical_count[1] is no list"),
        ('{"logical_count": [[1, true]]}', "logical_count[0][1] must be a number"),
        ('{"logical_count": [[1, null]]}', "must be a number, not null"),
        ('{"logical_count": [[1, "2"]]}', "must be a number, not '2'"),
        ('{"logical_count": [[1, NaN]]}', "expert 1 is not a finite number"),
        ('{"logical_count": [[1, 1' + "0" * 400 + "]]}", "too large"),
        ('{"logical_count": [[1, 2], [3', "cut short"),
        ('{"logical_count": [[1]], "logical_count": [[2]]}', "twice"),
        ('{"physical_to_logical_map": [[0, 1]]}', "a placement, not routing"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('// Monday\n{"ids": [[[0, 1]]]}', "not valid JSON: Expecting value at line 1"),
        ('{"ids": [[[0, 1]]], "experts": "4"}', "experts must hold numbers, not text"),
        (" \n", "it is empty"),
        (b"\x1f\x8b\x08", "Unpack it first"),
        (b"\x80\x02K\x01.", "a pickle, which moescope never runs"),
        (bytes(range(1, 256)), "it is not a .pt, .json"),
    ],
)
def test_bad_content_is_named(saved, content, cause):
    assert cause in refusal(saved(content))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    assert "No such file" in refusal(tmp_path / "missing.npz")
    assert "it is a folder" in refusal(tmp_path)


def test_a_file_cut_anywhere_is_refused_and_one_damaged_anywhere_gives_no_traceback(saved):
    for whole in (saved(COUNTS).read_bytes(), saved(counts=COUNTS).read_bytes()):
        for at in range(len(whole)):
            refusal(saved(whole[:at]))
            try:
                read_routing(saved(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]))
            except UserError:
                continue


def test_a_header_cannot_claim_more_than_the_file_has(saved):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<i8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    assert "cut short" in refusal(saved(header.getvalue()))


def test_an_archive_that_expands_hugely_is_not_unpacked(saved, monkeypatch):
    monkeypatch.setattr(checks, "ANY_EXPANSION_BYTES", 2**20)
    path = saved(counts=np.ones((600, 2, 256)))
    monkeypatch.delattr(zipfile.ZipFile, "open")
    assert "would unpack to 2,457,728" in refusal(path)


@pytest.mark.parametrize("choice", [Choice(phase="decode"), Choice(replica="a"), Choice(last_s=60)])
def test_a_filter_that_the_file_cannot_honour_is_not_ignored(saved, choice):
    with pytest.raises(UserError, match="Leave out --"):
        read_file(saved(counts=COUNTS)).routing(choice, None)


@pytest.mark.parametrize("spelling", ["2027-01-15T08:00:00Z", "2027-01-15 10:00+02:00", "15.01.2027 8:00"])
def test_times_in_json_are_read_as_those_of_rows(saved, spelling):
    path = saved(json.dumps({"counts": [[[1, 2]]], "timestamps": [spelling]}))
    assert read_routing(path).starts_s.tolist() == [1_800_000_000]


def test_an_empty_plan_is_named(saved):
    with pytest.raises(UserError, match="it is empty"):
        read_plan(saved("\n"))


def test_the_rows_of_vllms_plan_go_to_the_layers_that_it_names(saved):
    path = saved(phys2log=[[2, 1, 0, 1], [1, 2, 0, 2]], layer_ids=[2, 1], world_size=2)
    assert read_plan(path).tolist() == [[0, 1, 2, 0], [1, 2, 0, 2], [2, 1, 0, 1]]
