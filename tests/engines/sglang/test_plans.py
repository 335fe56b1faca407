"""SGLang starts from what `moescope plan` writes."""

import json

from engines.common import placements
from engines.sglang.harness import EXPERTS, stored_picks


def test_a_plan_from_telemetry_loads_and_changes_no_answer(serve, deepseek, collector, name, tmp_path):
    """Telemetry has layers 1 and 2, but SGLang wants a row for the dense layer 0 too."""
    parallel = {"model": deepseek, "tp_size": 2, "ep_size": 2, "exact": False}
    before, out = serve(**parallel), tmp_path / "plan.json"
    picks = stored_picks(collector, name, ("layer_idx", "expert_idx"))
    assert {layer for layer, _ in picks} == {1, 2}

    result = collector.run("plan", "--model", name, "--slots", str(EXPERTS + 4), "--out", str(out))
    assert result.returncode == 0, result.stderr
    after = serve(**parallel, init_expert_location=str(out), ep_num_redundant_experts=4)

    plan = json.loads(out.read_text())["physical_to_logical_map"]
    assert len(plan) == 3
    assert [row["physical_to_logical"] for row in placements(collector, name)[-2:]] == plan[1:]
    assert [tokens[0] for tokens in after.tokens] == [tokens[0] for tokens in before.tokens]
