"""Tiers: their arithmetic, and `moescope tiers`."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from moescope_collector.analysis.history import Span
from moescope_collector.analysis.tiers import COLD, HOT, WARM, Size, make_tiers
from moescope_collector.errors import UserError
from support import make_window, moescope, only_message

EARLIER, LATER = [[0, 0, 0, 0], [60, 30, 8, 2]], [[0, 0, 0, 0], [40, 20, 15, 25]]


def span(counts, gate=None):
    counts = np.array(counts, float)
    return Span(0, np.arange(len(counts)), counts, None if gate is None else counts * gate)


@pytest.fixture
def tiers(tmp_path):
    np.savez(tmp_path / "both.npz", counts=[EARLIER, LATER])
    for name, counts in (("earlier", EARLIER), ("later", LATER), ("narrow", [[1, 2]])):
        (tmp_path / f"{name}.json").write_text(json.dumps({"logical_count": counts}))
    return lambda *words: moescope(
        tmp_path, "tiers", *(tmp_path / word if "." in word else word for word in words)
    )


@given(
    arrays(int, (3, 12), elements=st.integers(0, 99)), st.integers(0, 100), st.integers(0, 100), st.booleans()
)
def test_hot_is_the_fewest_that_reach_its_share_and_cold_stays_within_its_own(counts, hot, cold, has_gates):
    counts[:, 0] += 1
    hot, cold = hot / 100, min(cold, 100 - hot) / 100
    gate = np.random.default_rng(0).uniform(0.1, 1, counts.shape) if has_gates else None
    made = make_tiers(span(counts, gate), None, Size(hot), Size(cold))
    for grid in (counts, counts * gate) if has_gates else (counts,):
        assert (made.layer_shares(grid, HOT) >= hot - 1e-9).all()
        assert (made.layer_shares(grid, COLD) <= cold + 1e-9).all()
    for row, tier in zip(counts, made.tier, strict=True):
        if not has_gates and hot:
            assert row[tier == HOT].sum() - row[tier == HOT].min() < hot * row.sum()
            assert row[tier == HOT].min() >= row[tier != HOT].max(initial=0)


def test_a_rare_expert_with_large_weights_is_cold_only_by_tokens():
    routing = span([[60, 35, 3, 2]], np.array([0.1, 0.1, 0.1, 0.9]))
    tier = {by: make_tiers(routing, None, Size(0.5), Size(0.05), by).tier.tolist() for by in (None, "tokens")}
    assert tier == {None: [[HOT, WARM, COLD, WARM]], "tokens": [[HOT, WARM, COLD, COLD]]}


def test_a_number_of_experts_wins_over_a_share():
    assert make_tiers(span(EARLIER), None, Size(experts=3), Size(0.5)).tier.tolist() == [
        [HOT, HOT, HOT, COLD]
    ]
    assert make_tiers(span(EARLIER), None, Size(0.9), Size(experts=3)).tier.tolist() == [
        [HOT, COLD, COLD, COLD]
    ]
    with pytest.raises(UserError, match="ask for 5 experts, and a layer has 4"):
        make_tiers(span(EARLIER), None, Size(experts=3), Size(experts=2))


@pytest.mark.parametrize("source", [["both.npz"], ["earlier.json", "--later", "later.json"]])
def test_tiers_are_scored_on_traffic_that_did_not_choose_them(tiers, source, tmp_path):
    report = json.loads(tiers(*source, "--json", "--out", "tiers.json").stdout)
    assert report == json.loads((tmp_path / "tiers.json").read_text())
    assert report["layers"] == [{"layer": 1, "hot": [0], "warm": [1, 2], "cold": [3]}]
    shares = [(tier["token_share"], tier["later_token_share"]) for tier in report["tiers"].values()]
    assert shares == [(0.6, 0.4), (0.38, 0.35), (0.02, 0.25)]


def test_one_total_is_said_to_be_unscored_and_nothing_is_called_prunable(tiers, tmp_path):
    output = tiers("earlier.json", "--out", "tiers.csv").stdout
    assert "There is no later traffic to score on" in output
    assert "Later tokens" not in output
    assert "prun" not in output
    with (tmp_path / "tiers.csv").open() as file:
        assert [(row["expert_idx"], row["tier"], row["later_tokens"]) for row in csv.DictReader(file)] == [
            ("0", "hot", ""),
            ("1", "warm", ""),
            ("2", "warm", ""),
            ("3", "cold", ""),
        ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--later", "earlier.json"], "the same counts"),
        (["--later", "narrow.json"], "has 2 experts per layer, not 4"),
        (["--by", "gate"], "needs gate weights"),
        (["--hot", "lots"], "--hot must be a share"),
        (["--hot", "99%"], "more than 100%"),
        (["--out", "earlier.json"], "also reads"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(tiers, tmp_path, options, cause):
    assert cause in only_message(tiers("earlier.json", "--out", "tiers.json", *options))
    assert not (tmp_path / "tiers.json").exists()


def test_a_stored_range_gives_gate_mass_too(collector, name):
    collector.send(make_window(name, EARLIER, ago_s=300), make_window(name, LATER))
    rows = [line.split() for line in collector.run("tiers", "--model", name).stdout.splitlines()]
    assert ["cold", "1", "25.0%", "2.0%", "2.0%", "25.0%", "25.0%"] in rows
