"""A window: what one device's routers chose over a few seconds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_LAYERS = 1024
MAX_LAYER_ID = 2**16 - 1
MAX_EXPERTS = 2**16 - 1
MAX_BUCKETS = 1024
MAX_CELLS = 2**22
MAX_COUNT = 2**48  # so that sums over many cells still fit 64 bits
MAX_GPU_ID = 2**32 - 1
MAX_LABEL_LENGTH = 256


@dataclass(frozen=True)
class Bucket:
    """A group of tokens. Every counted token is in exactly one; an empty label means "not known"."""

    phase: str = ""
    tenant: str = ""
    request_id: str = ""

    def __post_init__(self) -> None:
        for name, label in vars(self).items():
            check_label(name, label)


@dataclass(frozen=True)
class Source:
    """Who sends a series of windows. `stream` is random, and new each time a sender starts counting."""

    model: str
    gpu_id: int
    stream: int

    def __post_init__(self) -> None:
        if not self.model:
            raise ValueError("model must not be empty")
        check_label("model", self.model)
        check_range("gpu_id", self.gpu_id, 0, MAX_GPU_ID)
        check_range("stream", self.stream, 0, 2**63 - 1)


@dataclass(frozen=True, eq=False)
class Window:
    """`(source.stream, sequence)` identifies a window however often it is sent.

    A pick is one token choosing one expert, so a token makes `top_k` picks in each layer.
    """

    source: Source
    sequence: int
    start_ns: int
    end_ns: int
    top_k: int
    buckets: tuple[Bucket, ...]
    layer_ids: NDArray[np.uint16]  # [layers], as the model numbers them
    counts: NDArray[np.uint64]  # [buckets, layers, experts], picks
    gate_sums: NDArray[np.float32]  # [buckets, layers, experts], NaN where unknown
    steps: NDArray[np.uint64]  # [layers], times the layer ran
    timed_steps: NDArray[np.uint64]  # [layers], how many of those were timed
    time_ns: NDArray[np.uint64]  # [layers], total over the timed steps

    def __post_init__(self) -> None:
        check_range("sequence", self.sequence, 0, 2**63 - 1)
        check_range("start time", self.start_ns, 0, self.end_ns)
        check_range("top_k", self.top_k, 0, MAX_EXPERTS)
        check_range("a count", int(self.counts.max()), 0, MAX_COUNT)
        check_layer_ids(self.layer_ids.tolist())
        if np.isinf(self.gate_sums).any():
            raise ValueError("gate_sums holds an infinity; send NaN for an unknown sum")
        if (self.timed_steps > self.steps).any():
            raise ValueError("timed_steps exceeds steps")


def check_shape(buckets: int, layers: int, experts: int) -> None:
    check_range("the number of buckets", buckets, 1, MAX_BUCKETS)
    check_range("the number of layers", layers, 1, MAX_LAYERS)
    check_range("experts", experts, 1, MAX_EXPERTS)
    check_range("buckets x layers x experts", buckets * layers * experts, 1, MAX_CELLS)


def check_layer_ids(layer_ids: list[int]) -> None:
    for layer in (min(layer_ids), max(layer_ids)):
        check_range("a layer index", layer, 0, MAX_LAYER_ID)
    if len(set(layer_ids)) != len(layer_ids):
        raise ValueError(f"the layer indices hold a layer twice: {layer_ids}")


def check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")


def check_label(name: str, label: str) -> None:
    check_range(f"the length of {name}", len(label), 0, MAX_LABEL_LENGTH)
    if not label.isprintable():  # labels are shown in terminals
        raise ValueError(f"{name} must be printable text, not {label!r}")
