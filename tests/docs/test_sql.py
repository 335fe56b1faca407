"""Each recipe of the cookbook finds what was planted in a simulated fleet."""

import re

import pytest

import traffic
from manual import example, page, shell
from moescope_schema import sql
from traffic import Traffic

RECIPES = dict(re.findall(r"^### ([^\n]+\?)\n.*?```sql\n(.*?)```", page("sql"), re.DOTALL | re.MULTILINE))
HOT = {"layer_idx": traffic.HOT_LAYER, "expert_idx": traffic.HOT_EXPERT}

HOT_GPU = {"replica": "b", "layer_idx": traffic.HOT_LAYER, "busiest_gpu": traffic.HOT_EXPERT // 2}


@pytest.fixture(scope="module")
def fleet(collector):
    return Traffic("cookbook", minutes=4).fill(collector)


def first_is(**wanted):
    return lambda rows, _: rows[0].items() >= wanted.items()


def total_is(part):
    return lambda rows, fleet: sum(row["tokens"] for row in rows) == part(fleet)


def hot_cell(fleet, **labels):
    return fleet.counts(**labels)[traffic.HOT_LAYER - 1, traffic.HOT_EXPERT]


def first_revision(fleet):
    return fleet.counts(replica=["a"]) + fleet.counts(replica=["b"], until=fleet.deployed_s)


ANSWERS = {
    "Which experts are hot?": lambda rows, fleet: rows[0]["tokens"] == first_revision(fleet).max(),
    "Since when?": total_is(hot_cell),
    "Who sends it the load?": first_is(tenant=traffic.FLOODING_TENANT),
    "Which expert numbers are busiest, over all layers?": total_is(lambda fleet: fleet.counts().sum()),
    "Which experts drop tokens?": first_is(**HOT),
    "Are the GPUs balanced?": lambda rows, _: 1 > rows[0]["balance"] > rows[-1]["balance"],
    "Which GPU holds up which layer?": lambda rows, _: (
        HOT_GPU in [{key: row[key] for key in HOT_GPU} for row in rows]
    ),
    "Which rank is slow?": first_is(replica=traffic.SLOW_REPLICA, rank=traffic.SLOW_RANK),
    "Where did one request go?": total_is(lambda fleet: fleet.counts(request=["a-3"]).sum()),
    "Can these counts be trusted?": first_is(ranks_reporting=traffic.RANKS, ranks_expected=traffic.RANKS),
}


@pytest.mark.parametrize("question", RECIPES)
def test_a_recipe_answers_its_question(collector, fleet, question):
    rows = collector.rows(RECIPES[question].replace("deepseek-v3", fleet.model).replace("req-7f3a", "a-3"))
    assert ANSWERS[question](rows, fleet), rows


def test_the_commands_run(collector, fleet, tmp_path):
    assert fleet.model in shell(example("sql", "sh"), collector.data, tmp_path)
    assert len((tmp_path / "picks.csv").read_text().splitlines()) == 101


def test_every_view_is_in_the_manual():
    manual = "".join(map(page, ("sql", "cache")))
    views = re.findall(r"CREATE OR REPLACE VIEW (moe_\w+)", "".join(sql.views()))
    assert [view for view in views if f"`{view}" not in manual] == []
