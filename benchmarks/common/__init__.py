"""What the benchmarks share: inputs, baselines, services, timing and output."""
