"""The rules on ranks, GPUs and the telemetry itself."""
