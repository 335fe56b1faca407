"""The routing rules' memory of one model and phase, and its stored form."""

import io
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moescope_collector.analysis.rules.baseline import Baseline, Normals, Sample
from moescope_collector.analysis.rules.episodes import Episode, Episodes
from moescope_collector.analysis.rules.finding import finding_from


@dataclass(frozen=True, eq=False)
class Watch:
    layer_ids: NDArray[np.int64]  # [layers]
    experts: int
    waiting: Sample | None = None  # traffic that is too little to judge yet
    baseline: Baseline | None = None
    # What the baseline becomes if a pending finding comes to nothing, or if a firing one lasts.
    successor: Baseline | None = None
    normals: Normals | None = None
    episodes: Episodes = ()
    slow_episodes: Episodes = ()


PARTS: dict[str, Any] = {"waiting": Sample, "baseline": Baseline, "successor": Baseline, "normals": Normals}
EPISODES = ("episodes", "slow_episodes")


def to_bytes(watch: Watch) -> bytes:
    arrays: dict[str, Any] = {"layer_ids": watch.layer_ids, "experts": watch.experts}
    for name in PARTS:
        if part := getattr(watch, name):
            arrays |= {f"{name}.{each.name}": getattr(part, each.name) for each in fields(part)}
    for name in EPISODES:
        arrays[name] = json.dumps([asdict(episode) for episode in getattr(watch, name)]).encode()
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def from_bytes(data: bytes) -> Watch:
    with np.load(io.BytesIO(data)) as file:
        stored = {key: array if array.ndim else array.item() for key, array in file.items()}
    parts = {
        name: kind(*(stored[f"{name}.{each.name}"] for each in fields(kind)))
        for name, kind in PARTS.items()
        if f"{name}.tally" in stored or f"{name}.tallies" in stored
    }
    parts |= {name: tuple(map(_episode, json.loads(stored[name]))) for name in EPISODES}
    return Watch(stored["layer_ids"], stored["experts"], **parts)


def _episode(stored: dict[str, Any]) -> Episode:
    return Episode(
        finding_from(stored["finding"]), stored["since_s"], tuple(stored["values"]), stored["missed"]
    )
