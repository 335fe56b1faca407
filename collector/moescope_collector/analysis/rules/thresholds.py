"""What a change must amount to, besides beating the noise. Settings import this, so it needs no NumPy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    drift_bits: float = 0.001  # a sudden change, in Jensen-Shannon bits
    slow_drift_bits: float = 0.002  # a gradual one, against the long baseline
    noise_factor: float = 1.0  # multiplies the limit of every test against noise
    hot_ratio: float = 3.0  # times the expert's usual share
    cold_ratio: float = 0.05  # the same
    collapse_ratio: float = 0.5  # times the number of experts that a layer usually uses, in effect
    drop_share: float = 0.01  # of a layer's picks
    new_normal_s: float = 1800  # a change that lasts this long becomes the baseline
    balance_loss: float = 0.1  # the share of its usual balance that a replica must lose, beyond noise
    slow_rank_excess: float = 0.5  # how much longer than its tokens explain a rank's layers must take
    silent_s: float = 60  # or three windows, if that is longer
    gone_s: float = 900  # for how long TelemetryBroken fires for an engine that does not come back
