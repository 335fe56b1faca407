"""The hot list: its arithmetic, and `moescope hot`."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from moescope_collector.analysis.load import ExpertLoad
from moescope_schema.window import Bucket, Source
from support import make_window, moescope


@pytest.fixture
def report(collector, name):
    return lambda **options: collector.http.get("/api/routing", params={"model": name} | options).json()


@given(
    arrays(np.uint64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 50)), st.integers(1, 9)
)
def test_no_cell_left_out_is_hotter_than_one_listed(picks, limit):
    picks[:, 0] += 1
    ratio, unknown = picks / picks.mean(axis=1, keepdims=True), picks * np.nan
    load = ExpertLoad(np.arange(len(picks)), picks, unknown, ratio, unknown, unknown)
    listed = load.hottest(limit)
    assert len(set(listed)) == len(listed)
    assert [ratio[cell] for cell in listed] == pytest.approx(sorted(ratio[picks > 0], reverse=True)[:limit])


def test_figures_are_means_weighted_by_tokens_and_steps(collector, name, report):
    collector.send(
        make_window(name, [[9, 1, 0, 0]], gate=0.5, layer_us=100, steps=1),
        make_window(
            name, [[[1, 3, 0, 0]], [[2, 0, 0, 0]]], gate=0.1, layer_us=20, steps=3, buckets=(Bucket(),) * 2
        ),
        make_window(name, [[3, 1, 0, 0]], gate=np.nan, layer_us=None, steps=5),
    )
    first, second = report()["hot"]
    assert first == pytest.approx(
        {
            "layer": 0,
            "expert": 0,
            "tokens": 15,
            "share": 0.75,
            "ratio": 3.0,
            "gate_score": (9 * 0.5 + 3 * 0.1) / 12,
            "latency_us": (1 * 100 * 0.9 + 3 * 20 * 0.5) / 4,
        }
    )
    assert second["latency_us"] == pytest.approx((1 * 100 * 0.1 + 3 * 20 * 0.5) / 4)


def test_unknown_figures_are_null(collector, name, report):
    collector.send(make_window(name, [[1]], gate=np.nan, layer_us=None))
    (cell,) = report()["hot"]
    assert (cell["gate_score"], cell["latency_us"]) == (None, None)


def test_only_the_range_asked_for_counts(collector, name, report):
    collector.send(make_window(name, [[1, 0]]), make_window(name, [[0, 5]], ago_s=7200))
    assert (report()["picks"], report(last_s=8000)["picks"]) == (1, 6)


def test_two_shapes_under_one_name_are_not_mixed(collector, name, report):
    collector.send(make_window(name, [[7, 7, 7]], ago_s=5), make_window(name, [[1, 2]]))
    assert report()["picks"] == 3
    assert "with no revision and 3 experts per layer is left out" in report()["note"]


def test_two_revisions_in_a_rollout_are_not_mixed(collector, name, report):
    old, new = (Source(name, 0, stream, revision) for stream, revision in enumerate(["v1", "v2"]))
    collector.send(
        make_window(name, [[5, 0]], source=old, ago_s=30),
        make_window(name, [[0, 1]], source=new, ago_s=10),
        make_window(name, [[5, 0]], source=old, sequence=1),
    )
    assert (report()["revision"], report()["picks"]) == ("v2", 1)
    assert "with revision v1 and 2 experts per layer is left out" in report()["note"]


def test_the_command_prints_a_table_or_json_and_keeps_names_as_text(collector):
    name = "[bold]o'brien\\ {x:UInt8} %s; --"
    collector.send(
        make_window(name, [[1, 1], [1000, 3000]], layer_ids=np.array([3, 4], np.uint16), layer_us=None)
    )
    table = collector.run("hot", "--limit", "1").stdout
    assert f"Hottest experts of {name} in the last 1h" in table
    assert ["4", "1", "3,000", "75.0%", "1.50", "0.250", "-"] in [line.split() for line in table.splitlines()]
    assert "Latency is an estimate" in table
    cells = json.loads(collector.run("hot", "--json", "--model", name, "--last", "5M").stdout)["hot"]
    assert [(cell["layer"], cell["expert"]) for cell in cells] == [(4, 1), (3, 0), (3, 1), (4, 0)]
    assert "in the last 300s" in collector.run("hot", "--last", "300").stdout
    assert "has no routing in the last 1h. These do:" in collector.run("hot", "--model", "misspelt").stdout


def test_a_phase_and_an_end_time_narrow_the_range(collector, name):
    phases = (Bucket("prefill"), Bucket("decode"))
    collector.send(
        make_window(name, [[[1, 0]], [[0, 2]]], buckets=phases, ago_s=7200),
        make_window(name, [[[4, 0]], [[0, 8]]], buckets=phases),
    )

    def hot(*options):
        return json.loads(collector.run("hot", "--json", "--model", name, *options).stdout)

    (cell,) = hot("--phase", "decode", "--until", "90m")["hot"]
    assert (cell["expert"], cell["tokens"], cell["gate_score"], cell["latency_us"]) == (1, 2, 0.25, None)
    assert hot("--until", "90m")["picks"] == 3
    assert hot("--phase", "decoding")["note"] == f"{name} has no traffic of phase 'decoding'."


def test_a_file_needs_no_service_and_its_list_is_scored_on_later_traffic(tmp_path):
    np.savez(tmp_path / "two.npz", counts=[[[0, 0, 0, 0], [7, 1, 1, 1]], [[0, 0, 0, 0], [1, 8, 1, 0]]])
    report = json.loads(moescope(tmp_path, "hot", tmp_path / "two.npz", "--limit", "1", "--json").stdout)
    assert (report["model"], report["layers"], report["picks"]) == ("two", 1, 20)
    assert [(cell["layer"], cell["expert"], cell["tokens"]) for cell in report["hot"]] == [(1, 1, 9)]
    shares = {"earlier_share": 0.7, "later_share": 0.1, "even_share": 0.25}
    assert report["later"] == {"listed": 1, "still_listed": 0} | shares
    np.savez(tmp_path / "one.npz", counts=[[1.5, 0.5]])
    table = moescope(tmp_path, "hot", tmp_path / "one.npz").stdout
    assert ["0", "0", "1.5", "75.0%", "1.50", "-", "-"] in [line.split() for line in table.splitlines()]
    assert "no later traffic" in table
