"""Keeps a flood of labels, such as a request id sent as the model's name, out of the rollups."""

import threading
import time
from collections import OrderedDict

from moescope_schema.window import Bucket, Source

MAX_SERIES = 4096
REMEMBERED_S = 3600


class SeriesLimit:
    """A series is a model, revision, shape and phase. Those already known go on when new ones are refused."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[str, str, int, str], float] = OrderedDict()  # the stalest first
        self._lock = threading.Lock()

    def admit(self, source: Source, experts: int, buckets: tuple[Bucket, ...]) -> None:
        """Raises ValueError if there is no room."""
        phases = {bucket.phase for bucket in buckets} or {""}
        series = [(source.stored_name, source.revision, experts, phase) for phase in phases]
        now = time.monotonic()
        with self._lock:
            while self._seen and next(iter(self._seen.values())) < now - REMEMBERED_S:
                self._seen.popitem(last=False)
            if len(self._seen) + sum(each not in self._seen for each in series) > MAX_SERIES:
                raise ValueError(
                    f"over {MAX_SERIES} combinations of model, revision, shape and phase came in an hour"
                )
            for each in series:
                self._seen[each] = now
                self._seen.move_to_end(each)
