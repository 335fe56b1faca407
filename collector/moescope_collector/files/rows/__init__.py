"""From a table of `moe_expert_trace`, however its cells are spelt, to a checked Trace."""
