"""What a change must amount to before the routing rules call it one. It must always beat the noise too."""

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
