"""A window: what one device's routers chose over a few seconds."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from moescope_schema.limits import (
    MAX_COUNT,
    MAX_EXPERTS,
    MAX_GPU_ID,
    MAX_LAYERS,
    check_label,
    check_layer_ids,
    check_range,
)

Counts = NDArray[np.uint64]
Scores = NDArray[np.float32]

ROLES = ("target", "draft")
STATES = ("recording", "closed", "fault")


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
    revision: str = ""
    replica: str = ""  # one running copy of the model, made of `ranks` processes
    rank: int = 0
    ranks: int = 1
    role: str = "target"
    mirror: bool = False  # another rank routes the same tokens, and sends their counts

    def __post_init__(self) -> None:
        for name in ("model", "revision", "replica"):
            check_label(name, getattr(self, name))
        if not self.model:
            raise ValueError("model must not be empty")
        check_range("gpu_id", self.gpu_id, 0, MAX_GPU_ID)
        check_range("stream", self.stream, 0, 2**63 - 1)
        check_range("ranks", self.ranks, 1, MAX_GPU_ID)
        check_range("rank", self.rank, 0, self.ranks - 1)
        _check_choice("role", self.role, ROLES)

    @property
    def stored_name(self) -> str:
        """A draft has a layer 0 too. Under a name of its own, no query can mix the two up."""
        return f"{self.model}:draft" if self.role == "draft" else self.model


@dataclass(frozen=True)
class Status:
    """How the sender itself is doing."""

    state: str = "recording"
    problem: str = ""
    lost_picks: int = 0  # since the recorder started

    def __post_init__(self) -> None:
        _check_choice("state", self.state, STATES)
        check_label("problem", self.problem)
        check_range("lost_picks", self.lost_picks, 0, 2**63 - 1)


@dataclass(frozen=True, eq=False)
class Audit:
    """What the routers were seen to do besides load. Each array is `[layers]`."""

    tokens: Counts
    padding_tokens: Counts
    skipped_picks: Counts  # id -1: the router left the pick out
    invalid_ids: Counts
    non_finite_gates: Counts
    repeated_ids: Counts  # picks of an expert that the same token had picked already; these are load


@dataclass(frozen=True, eq=False)
class Placement:
    """Which expert each physical slot holds, from `since_ns` on. Slots are grouped by GPU."""

    since_ns: int
    gpus: int
    layer_ids: NDArray[np.uint16]  # [layers]
    physical_to_logical: NDArray[np.int32]  # [layers, slots]; -1 for an empty slot

    def __post_init__(self) -> None:
        layers, slots = self.physical_to_logical.shape
        check_range("the number of layers in a placement", layers, 1, MAX_LAYERS)
        check_range("slots", slots, 1, MAX_EXPERTS)
        check_range("gpus", self.gpus, 1, slots)
        if slots % self.gpus:
            raise ValueError(f"{slots} slots do not divide over {self.gpus} GPUs")
        check_layer_ids(self.layer_ids.tolist())

    def check_experts(self, experts: int) -> None:
        for expert in (self.physical_to_logical.min(), self.physical_to_logical.max()):
            check_range("an expert in a placement", int(expert), -1, experts - 1)


@dataclass(frozen=True, eq=False)
class Window:
    """`(source.stream, sequence)` identifies a window however often it is sent.

    A pick is one token choosing one expert, so a token makes `top_k` picks in each layer. A window with no
    layers says that its sender is alive and idle.
    """

    source: Source
    sequence: int
    start_ns: int
    end_ns: int
    top_k: int
    buckets: tuple[Bucket, ...]
    layer_ids: NDArray[np.uint16]  # [layers], as the model numbers them
    counts: Counts  # [buckets, layers, experts], picks that the experts took
    gate_sums: Scores  # [buckets, layers, experts], NaN where unknown
    steps: Counts  # [layers], times the layer ran
    timed_steps: Counts  # [layers], how many of those were timed
    time_ns: Counts  # [layers], total over the timed steps
    shared_experts: int = 0
    status: Status = field(default_factory=Status)
    audit: Audit | None = None
    placements: tuple[Placement, ...] = ()  # those that came into force since the last window
    drops: Counts | None = None  # [buckets, layers, experts], picks lost to an expert's capacity
    slot_counts: Counts | None = None  # [layers, slots], `counts` by physical slot
    expert_time_ns: Counts | None = None  # [layers, experts], total over the timed steps; 0 if not timed
    expert_calls: Counts | None = None  # [layers, experts], in that time, if not one in each timed step
    router_probabilities: Scores | None = None  # [layers, experts], mean over the tokens; NaN where unknown
    router_biases: Scores | None = None  # [layers, experts], the latest; NaN where unknown

    def __post_init__(self) -> None:
        check_range("sequence", self.sequence, 0, 2**63 - 1)
        check_range("start time", self.start_ns, 0, self.end_ns)
        check_range("top_k", self.top_k, 0, MAX_EXPERTS)
        check_range("shared_experts", self.shared_experts, 0, MAX_EXPERTS)
        check_range("a count", self.largest_count, 0, MAX_COUNT)
        check_layer_ids(self.layer_ids.tolist())
        for name in ("gate_sums", "router_probabilities", "router_biases"):
            if (scores := getattr(self, name)) is not None and np.isinf(scores).any():
                raise ValueError(f"{name} holds an infinity; send NaN for an unknown value")
        if (self.timed_steps > self.steps).any():
            raise ValueError("timed_steps exceeds steps")
        if self.source.mirror and (self.buckets or self.slot_counts is not None):
            raise ValueError("a mirror must send no counts, or its tokens would count twice")
        for placement in self.placements:
            check_range("the start of a placement", placement.since_ns, 0, self.end_ns)
            placement.check_experts(self.experts)

    @property
    def experts(self) -> int:
        return int(self.counts.shape[-1])

    @property
    def largest_count(self) -> int:
        arrays = (self.counts, self.drops, self.slot_counts)
        return max(int(counts.max(initial=0)) for counts in arrays if counts is not None)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r:.40}")
