"""`moescope plan` and `moescope sweep`, from files, from telemetry and over HTTP."""

import json
import re
import threading
from datetime import UTC, datetime

import numpy as np
import pytest
from fastapi import HTTPException

from moescope_collector.analysis.placement import place
from moescope_collector.api.plans import Turn
from moescope_collector.cli.outputs.writing import write_all
from moescope_collector.errors import UserError
from moescope_collector.files import read_plan
from moescope_schema.window import Placement, Source
from support import make_window, moescope, only_message
from traffic import LAYER_US, RANKS, STEPS, TOP_K, WINDOW_S, Traffic

COUNTS = np.vstack([np.zeros((1, 16)), np.random.default_rng(0).lognormal(12, 0.7, (3, 16))]).astype(int)
SIZE = ("--gpus", "4", "--slots", "20")


def plan_in(path):
    content = json.loads(path.read_text())
    assert list(content) == ["physical_to_logical_map"]
    return np.array(content["physical_to_logical_map"])


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In a folder that holds counts.json, with no collector."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "counts.json").write_text(json.dumps({"logical_count": COUNTS.tolist()}))
    return lambda *arguments: moescope(tmp_path / "data", *arguments)


@pytest.fixture(scope="module")
def fleet(collector):
    return Traffic(model="planned-fleet", minutes=4).fill(collector)


def test_a_file_is_planned_with_no_service_for_both_engines(run, tmp_path):
    result = run("plan", "counts.json", *SIZE, "--out", "plan.json", "--vllm-out", "plan.npz")

    assert "--init-expert-location plan.json --ep-size 4 --ep-num-redundant-experts 4" in result.stdout
    assert (plan_in(tmp_path / "plan.json") == place(COUNTS, 4, 20)).all()
    with np.load(tmp_path / "plan.npz") as arrays:
        assert (arrays["phys2log"] == place(COUNTS, 4, 20)).all()
        assert (arrays["layer_ids"].tolist(), arrays["world_size"]) == ([0, 1, 2, 3], 4)


def test_a_plan_is_updated_in_place_and_then_left_alone(run, tmp_path):
    old = place(COUNTS[:, ::-1], 4, 20)
    (tmp_path / "plan.json").write_text(json.dumps({"physical_to_logical_map": old.tolist()}))
    command = ("plan", "counts.json", "--gpus", "4", "--current", "plan.json", "--out", "plan.json")

    first = run(*command, "--moe-share", "0.5", "--gpu-price", "2", "--expert-mb", "1000").stdout
    new = plan_in(tmp_path / "plan.json")
    second = report_of(run(*command, "--json"))

    moves = (new != old).sum()
    assert re.search(
        rf"^Rebalance.*To move: {moves} of 60 .* {moves}.0 GB.*Estimate: .*worth", first, re.DOTALL
    )
    assert (second["verdict"], second["moves"]) == ("do nothing", 0)
    assert (plan_in(tmp_path / "plan.json") == new).all()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, ("--slots", "5"), "For 5 on each GPU, give 20"),
        (None, ("--nodes", "3", "--groups", "4"), "3 nodes"),
        (None, ("--moe-share", "55"), "at most 1"),
        (None, ("--vllm-out", "missing/plan.npz"), "folder does not exist"),
        (None, ("--vllm-out", "counts.json"), "also reads"),
        (None, ("--current", "counts.json"), "no physical_to_logical_map"),
        ('{"logical_count": [[1, -1]]}', (), "negative"),
        ('{"logical_count": [[1, NaN]]}', (), "finite"),
        ('{"logical_count": [[1, 1], [1]]}', (), "ragged|length"),
        ('{"logical_count": [[0, 0]]}', (), "zero"),
        ('{"physical_to_logical_map": [[0, 1]]}', ("--current", "bad.json"), "another shape"),
        ('{"physical_to_logical_map": [[0, 1', ("--current", "bad.json"), "cut short"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(run, tmp_path, content, options, cause):
    (tmp_path / "bad.json").write_text(content or "")
    file = "counts.json" if options else "bad.json"

    assert re.search(cause, only_message(run("plan", file, *SIZE, "--out", "plan.json", *options)))
    assert {path.name for path in tmp_path.iterdir()} == {"bad.json", "counts.json"}


def test_no_file_changes_unless_all_can_be_written(tmp_path):
    (tmp_path / "plan.json").write_text("old")

    with pytest.raises(UserError, match="Cannot write"):
        write_all({tmp_path / "plan.json": b"new", tmp_path / "missing/plan.npz": b"new"})

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_sweep_is_a_table_and_a_plot_that_needs_no_network(run, tmp_path):
    result = run("sweep", "counts.json", "--gpus", "4,8", "--spare", "0,8", "--out", "sizes.html")

    assert result.stdout.startswith("Buy replicas of 4 GPUs")
    assert re.findall(r"^ +(\d+) +(\d+) ", result.stdout, re.MULTILINE) == [
        (gpus, slots) for gpus in "48" for slots in ("16", "24")
    ]
    page = (tmp_path / "sizes.html").read_text()
    assert '"name":"8 GPUs"' in page
    assert not re.search(r"<script[^>]* src=", page)


def test_telemetry_gives_the_size_the_plan_in_force_and_the_step(collector, fleet, tmp_path):
    until = datetime.fromtimestamp(fleet.incident_s - 1, UTC).isoformat()
    chosen = ("--model", fleet.model, "--revision", "v1", "--replica", "a", "--until", until)

    report = report_of(collector.run("plan", *chosen, "--json", "--out", str(tmp_path / "plan.json")))

    plan, in_force = plan_in(tmp_path / "plan.json"), fleet.placement("a", fleet.until)
    assert plan[0].tolist() == list(range(8))  # the dense layer, which telemetry does not have
    assert (report["verdict"], report["moves"]) == ("rebalance", (plan[1:] != in_force).sum())
    assert report["geometry"] == {"gpus": RANKS, "slots": 8, "nodes": 1, "groups": 1}
    assert report["later"]["after"] > report["later"]["before"]
    picks = fleet.counts(until=fleet.incident_s, replica=["a"])[0].sum()
    steps = (fleet.incident_s - fleet.since) / WINDOW_S * STEPS
    assert (report["step_tokens"], report["is_step_assumed"]) == (round(picks / TOP_K / steps), False)
    moe_share = fleet.layers * STEPS * LAYER_US / (WINDOW_S * 1e6)
    assert report["savings"]["moe_share"] == pytest.approx(moe_share, rel=0.01)

    request = {"model": fleet.model, "revision": "v1", "replica": "a", "until": fleet.incident_s - 1}
    answer = collector.http.post("/api/plans", json=request).json()
    assert answer["physical_to_logical_map"] == plan.tolist()
    assert answer["report"] | {"notes": []} == report | {"notes": []}


@pytest.mark.parametrize("request_part", [{"gpus": 2, "slots": 12}, {"from_scratch": True}])
def test_the_plan_in_force_is_set_aside_on_request(collector, fleet, request_part):
    report = collector.http.post("/api/plans", json={"model": fleet.model} | request_part).json()["report"]

    assert (report["verdict"], report["moves"]) == ("new plan", None)


def test_mirrors_do_not_add_to_a_step_and_idle_layers_keep_their_places(collector, name):
    placement = Placement(0, 2, np.uint16([0, 2]), np.int32([[0, 1, 2, 3], [3, 2, 1, 0]]))
    counted = make_window(name, [[3000, 3000, 1000, 1000]], steps=10, placements=(placement,))
    mirror = Source(name, 1, 7, rank=1, ranks=2, mirror=True)
    collector.send(counted, make_window(name, np.zeros((0, 1, 4)), steps=10, source=mirror, buckets=()))

    answer = collector.http.post("/api/plans", json={"model": name}).json()

    assert answer["physical_to_logical_map"][1:] == [[0, 1, 2, 3], [3, 2, 1, 0]]
    assert (answer["report"]["step_tokens"], answer["report"]["moves"]) == (400, 2)


def test_telemetry_without_a_placement_needs_a_size(collector, name):
    collector.send(make_window(name, COUNTS[1:], layer_us=None))

    assert "give the number of GPUs" in only_message(collector.run("plan", "--model", name))
    assert report_of(collector.run("plan", "--model", name, *SIZE, "--json"))["savings"] is None


def test_the_api_plans_and_sweeps_counts_that_it_is_sent(collector):
    counts = {"counts": COUNTS.tolist()}

    planned = collector.http.post("/api/plans", json=counts | {"gpus": 4, "slots": 20}).json()
    swept = collector.http.post("/api/plans/sweep", json=counts | {"gpus": [4], "spare": [4]}).json()

    assert planned["physical_to_logical_map"] == place(COUNTS, 4, 20).tolist()
    assert swept["best"]["planned"] == planned["report"]["planned"]["after"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"counts": [[1, NaN]], "gpus": 1, "slots": 2}', 400, "finite"),
        ('{"counts": [[1, 1], [1]], "gpus": 1, "slots": 2}', 400, "equal length"),
        ('{"counts": {"a": 1}, "gpus": 1, "slots": 2}', 400, "must be numbers"),
        ('{"counts": [[1, 1]], "gpus": 1000000, "slots": 1000000}', 400, "too many"),
        ('{"counts": [[1, 1]], "gpus": 1, "slots": 2, "layers": 1000000000000}', 400, "too many"),
        ('{"counts": [[1, 1]], "gpus": 1, "slots": 2, "gpu_price": NaN}', 400, "price"),
        ('{"counts": [[1, 1]], "model": "mine"}', 400, "either counts or model"),
        ('{"model": "no such model"}', 400, "[Nn]o routing"),
        ('{"gpu": 8}', 422, "gpu"),
        (f'{{"counts": [[{"1," * 2**21}1]]}}', 413, ""),
    ],
    ids=lambda value: str(value)[:60],
)
def test_the_api_refuses_bad_input(collector, body, status, cause):
    response = collector.http.post("/api/plans", content=body, headers={"content-type": "application/json"})

    assert response.status_code == status
    assert re.search(cause, response.text)


def test_plans_are_made_one_at_a_time():
    turn, refusals = Turn(patience_s=0.01), []

    def try_to_plan():
        with pytest.raises(HTTPException) as refusal, turn.taken():
            pass
        refusals.append(refusal.value.status_code)

    with turn.taken():
        for _ in range(5):
            rival = threading.Thread(target=try_to_plan)
            rival.start()
            rival.join()
    with turn.taken():
        assert refusals == [429] * 5


def test_the_plan_in_force_can_be_vllms_file_or_a_bare_array(run, tmp_path):
    assert run("plan", "counts.json", *SIZE, "--out", "plan.json", "--vllm-out", "plan.npz").returncode == 0
    plan = plan_in(tmp_path / "plan.json")
    (tmp_path / "bare.json").write_text(json.dumps(plan.tolist()))
    np.save(tmp_path / "bare.npy", plan)

    for name in ("plan.json", "bare.json", "bare.npy"):
        assert read_plan(tmp_path / name).tolist() == plan.tolist()
    report = report_of(run("plan", "counts.json", "--gpus", "4", "--current", "plan.npz", "--json"))
    assert (report["verdict"], report["moves"]) == ("do nothing", 0)
