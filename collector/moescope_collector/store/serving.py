"""What is stored about a running replica, beside its routing: its placement and its steps."""

import time

from moescope_collector.analysis.placement.costs import MAX_STEP_TOKENS
from moescope_collector.analysis.placement.serving import Serving
from moescope_collector.store.clickhouse import Store
from moescope_collector.store.history import CLOCKS_AHEAD_S

MEASURED_S = 900  # of the replica's last traffic


def read_serving(
    store: Store, model: str, revision: str, experts: int, replica: str | None, since: int, until: int | None
) -> Serving:
    """For the named replica, or else the first that still ran at the end of the range."""
    rows, until = store.database.rows, int(time.time()) + CLOCKS_AHEAD_S if until is None else until
    variant = {"model": model, "revision": revision, "experts": experts}
    served = rows("plans/replicas", **variant, since=since, until=until)
    served = [row for row in served if replica in (None, row["replica"])]
    if not served:
        return Serving()
    replica, last_s = served[0]["replica"], served[0]["last_seen_s"]
    [steps] = rows(
        "plans/steps", **variant, replica=replica, since=max(since, last_s - MEASURED_S), until=last_s
    )
    placed = rows("plans/in_force", **variant, replica=replica, until=until)
    # A layer that was last reported at another size belongs to an earlier run under the same name.
    sizes = [(row["gpus"], len(row["physical_to_logical"])) for row in placed]
    placed = [row for row, size in zip(placed, sizes, strict=True) if size == sizes[0]]
    return Serving(
        replica=served[0]["replica"],
        replicas=len(served),
        gpus=sizes[0][0] if placed else None,
        layer_ids=[row["layer_idx"] for row in placed],
        physical_to_logical=[row["physical_to_logical"] for row in placed],
        step_tokens=steps["step_tokens"] and min(steps["step_tokens"], MAX_STEP_TOKENS),
        top_k=steps["top_k"],
        moe_share=steps["moe_share"] and min(steps["moe_share"], 1),
    )
