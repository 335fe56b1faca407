"""From the arrays of a NumPy, JSON or torch file to a checked Dump, or to a plan."""

SGLANG_PLAN, VLLM_PLAN = "physical_to_logical_map", "phys2log"
UNNAMED = "the array"
