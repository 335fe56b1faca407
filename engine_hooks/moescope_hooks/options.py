"""A recorder's options, checked once, so that the collector has no cause to refuse its windows."""

import operator
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TypedDict

import torch

from moescope_hooks.counting.buckets import MIN_BUCKETS
from moescope_hooks.counting.totals import Shape
from moescope_schema.limits import (
    MAX_BUCKETS,
    MAX_CELLS,
    MAX_EXPERTS,
    MAX_LAYERS,
    check_layer_ids,
    check_range,
    check_shape,
)
from moescope_schema.window import Source

MAX_WINDOW_S = 86_400
DEFAULT_BUCKETS = 64
DEFAULT_CELLS = 2**21  # 48 MiB of totals


class Options(TypedDict, total=False):
    """What `Recorder` takes beside the model's name and size. docs/hooks.md explains each."""

    top_k: int | None
    shared_experts: int
    slots: int | None
    endpoint: str | None
    window_s: float
    device: torch.device | str | None
    gpu_id: int | Mapping[int, int] | None
    revision: str
    replica: str
    rank: int
    ranks: int
    role: str
    mirror: bool
    sample_rate: float
    max_buckets: int | None


@dataclass(frozen=True)
class Setup:
    shape: Shape
    layer_ids: list[int]
    top_k: int | None
    sample_rate: float
    window_s: float
    source: Source  # but for its GPU and stream
    gpu_id: int | Mapping[int, int] | None

    def new_source(self, device: torch.device) -> Source:
        gpu_id = index = device.index or 0
        if isinstance(self.gpu_id, Mapping):
            gpu_id = self.gpu_id.get(index, index)
        elif self.gpu_id is not None:
            gpu_id = self.gpu_id
        return replace(self.source, gpu_id=operator.index(gpu_id), stream=secrets.randbits(63))


def checked_setup(model: str, layers: int | Sequence[int], experts: int, options: Options) -> Setup:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no option {', '.join(sorted(unknown))}")
    if not isinstance(model, str):
        raise TypeError(f"model must be the name to store the routing under, not a {type(model).__name__}")
    layer_ids = range(layers) if isinstance(layers, int | Integral) else layers
    check_range("the number of layers", len(layer_ids), 1, MAX_LAYERS)
    shape = _checked_shape(len(layer_ids), operator.index(experts), options)
    top_k = options.get("top_k")
    if top_k is not None:
        check_range("top_k", top_k, 1, experts)
    window_s = float(options.get("window_s", 10))
    if not 0 < window_s <= MAX_WINDOW_S:
        raise ValueError(f"window_s must be above 0 and at most {MAX_WINDOW_S} seconds, not {window_s}")
    setup = Setup(
        shape=shape,
        layer_ids=[operator.index(layer) for layer in layer_ids],
        top_k=None if top_k is None else operator.index(top_k),
        sample_rate=float(options.get("sample_rate", 0.01)),
        window_s=window_s,
        source=Source(
            model,
            gpu_id=0,
            stream=0,
            revision=options.get("revision", ""),
            replica=options.get("replica", ""),
            rank=operator.index(options.get("rank", 0)),
            ranks=operator.index(options.get("ranks", 1)),
            role=options.get("role", "target"),
            mirror=bool(options.get("mirror", False)),
        ),
        gpu_id=options.get("gpu_id"),
    )
    check_layer_ids(setup.layer_ids)
    check_range("sample_rate", setup.sample_rate, 0, 1)
    for index in setup.gpu_id if isinstance(setup.gpu_id, Mapping) else [0]:
        setup.new_source(torch.device("cuda", index))
    return setup


def _checked_shape(layers: int, experts: int, options: Options) -> Shape:
    check_shape(MIN_BUCKETS, layers, experts)
    if (buckets := options.get("max_buckets")) is None:
        buckets = max(MIN_BUCKETS, min(DEFAULT_BUCKETS, DEFAULT_CELLS // (layers * experts)))
    check_range("max_buckets", buckets, MIN_BUCKETS, min(MAX_BUCKETS, MAX_CELLS // (layers * experts)))
    shared_experts, slots = options.get("shared_experts", 0), options.get("slots")
    check_range("shared_experts", shared_experts, 0, MAX_EXPERTS)
    if slots is not None:
        check_range("slots", slots, experts, min(MAX_EXPERTS, MAX_CELLS // layers))
    return Shape(layers, experts, *map(operator.index, (buckets, shared_experts, slots or 0)))
