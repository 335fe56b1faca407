"""The thresholds of the rules on GPUs and telemetry. Settings import this, so it needs no NumPy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FleetThresholds:
    balance_loss: float = 0.1  # the share of its usual balance that a replica must lose, beyond noise
    slow_rank_excess: float = 0.5  # how much longer than its tokens explain a rank's layers must take
    silent_s: float = 60  # or three windows, if that is longer
    gone_s: float = 900  # for how long TelemetryBroken fires for an engine that does not come back
