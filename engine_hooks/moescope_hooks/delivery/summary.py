"""A recorder's windows, boiled down to the values of its metrics."""

import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np
from opentelemetry.metrics import Observation

from moescope_schema.balance import balance, even_slot_loads, gpu_loads
from moescope_schema.window import Placement, Window


class Summary:
    """The sender's thread adds, and the metrics' thread reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._labels: dict[str, str | int] = {}  # empty until there is something to report
        self._layer_tokens: Counter[int] = Counter()
        self._dropped = self._lost = 0
        self._placement: Placement | None = None
        self._balance: list[Observation] = []

    def add(self, windows: Sequence[Window]) -> None:
        """Takes the windows of one cut. A mirror's tokens are reported by another rank."""
        for window in windows:
            if window.placements:
                self._placement = window.placements[-1]
        if not (counted := [each for each in windows if each.buckets]):
            return
        source = counted[0].source
        with self._lock:
            self._labels = {"model": source.stored_name, "replica": source.replica, "rank": source.rank}
            for window in counted:
                if window.audit:
                    tokens = zip(window.layer_ids.tolist(), window.audit.tokens.tolist(), strict=True)
                    self._layer_tokens.update(dict(tokens))
                if window.drops is not None:
                    self._dropped += int(window.drops.sum())
            if (value := balance(np.concatenate([self._loads(each) for each in counted]))) is not None:
                self._balance = [
                    Observation(value, self._labels | {"over": "gpus" if self._placement else "experts"})
                ]

    def count_loss(self, picks: int) -> None:
        with self._lock:
            self._lost += picks

    def tokens(self) -> list[Observation]:
        """A token passes every layer, and counts once. `first_layer` tells pipeline stages apart."""
        with self._lock:
            if not (tokens := self._layer_tokens):
                return []
            return [Observation(max(tokens.values()), self._labels | {"first_layer": min(tokens)})]

    def dropped(self) -> list[Observation]:
        return [Observation(self._dropped, self._labels)] if self._labels else []

    def lost(self) -> list[Observation]:
        return [Observation(self._lost, self._labels)] if self._labels else []

    def take_balance(self) -> list[Observation]:
        """That of the latest window, and only once: an idle engine has no balance."""
        with self._lock:
            latest, self._balance = self._balance, []
        return latest

    def _loads(self, window: Window) -> np.ndarray:
        """`[layers, GPUs]` if the placement is known, or else `[layers, experts]`."""
        if (placement := self._placement) and window.slot_counts is not None:
            return gpu_loads(window.slot_counts, placement.gpus)
        picks: np.ndarray = window.counts.sum(axis=0)
        if not placement:
            return picks
        row_of = {layer: row for row, layer in enumerate(placement.layer_ids.tolist())}
        experts = placement.physical_to_logical[[row_of[layer] for layer in window.layer_ids.tolist()]]
        return gpu_loads(even_slot_loads(picks, experts), placement.gpus)
