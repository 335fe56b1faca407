"""A file's routing as the windows that an engine would have sent.

A window's id comes from what it holds. So it replaces itself when it is sent again, from any file.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from moescope_collector.analysis.history import FIRST_DATE_S
from moescope_collector.analysis.spans import joined, part
from moescope_collector.errors import UserError
from moescope_collector.files.checks import Array, check_numbers, place_in
from moescope_collector.files.dump import WINDOW_S, Dump, untimed
from moescope_schema.imports import IMPORT_MARK, Claim, Offer
from moescope_schema.window import Bucket, Source, Status, Window

UNTIMED_WINDOWS = 24  # four minutes, so that any recent range shows all of a file that has no times
CLOSED = Status("closed")  # so that nobody waits for more


@dataclass(frozen=True)
class Naming:
    """What the user said of a file. None leaves it to the file."""

    model: str | None = None
    revision: str | None = None
    phase: str | None = None
    ends_now: bool = False


@dataclass(frozen=True)
class Batch:
    """One model's part of a file. All of it has been checked, and its windows are made as they are sent."""

    offer: Offer
    picks: int
    layers: int
    experts: int
    window_count: int
    windows: Callable[[Claim], Iterator[Window]]


def dump_batch(dump: Dump, naming: Naming) -> Batch:
    history = dump.history
    for name, grid in (("a count", history.counts), ("drops", history.drops)):
        if grid is not None:
            _check_storable(name, grid)
    if naming.phase is not None and dump.phases is not None:
        raise UserError("The file has phases of its own. Leave out --phase.")
    phases = np.full(len(history), naming.phase or "") if dump.phases is None else dump.phases
    parts = {
        str(phase): history if (phases == phase).all() else part(history, phases == phase)
        for phase in np.unique(phases)
    }
    if not dump.has_times:
        for phase, spans in parts.items():
            spans = joined(spans, UNTIMED_WINDOWS)
            parts[phase] = replace(spans, starts_s=untimed(len(spans)))
    # Each window's phase, place in its part and time, and a hash of all that it holds.
    listed = []
    for phase, spans in parts.items():
        times_ms = np.rint(spans.starts_s * 1000).astype(np.int64)
        for index, time_ms in enumerate(times_ms.tolist()):
            if (counts := spans.counts[index]).any():
                repeat = index - int(np.searchsorted(times_ms, time_ms))
                own = repr((time_ms, repeat, counts.shape, "" if dump.phases is None else phase)).encode()
                arrays = (np.ascontiguousarray(each, "<i8") for each in (spans.layer_ids, counts))
                listed.append((phase, index, time_ms, hashed(own, *arrays)))
    times_s = [time_ms // 1000 for _, _, time_ms, _ in listed]
    offer = Offer(
        hashlib.sha256(repr([sequence for *_, sequence in listed]).encode()).hexdigest(),
        model=naming.model or dump.model or dump.file_name,
        is_named=bool(naming.model or dump.model),
        first_s=min(times_s),
        last_s=max(times_s),
        ends_now=naming.ends_now or max(times_s) < FIRST_DATE_S,
    )

    def windows(claim: Claim) -> Iterator[Window]:
        source = Source(
            claim.model, 0, stream_of(), dump.revision if naming.revision is None else naming.revision
        )
        for phase, index, time_ms, sequence in listed:
            span = parts[phase][index]
            has_picks = span.counts.any(axis=1)
            counts = span.counts[None, has_picks].astype(np.uint64)
            gates = (
                np.full(counts.shape, np.nan) if span.gate_sums is None else span.gate_sums[None, has_picks]
            )
            yield new_window(
                source,
                sequence,
                time_ms + claim.shift_s * 1000,
                (Bucket(phase),),
                span.layer_ids[has_picks],
                counts,
                np.where(counts > 0, gates, 0),
                top_k=dump.top_k,
                drops=None if span.drops is None else span.drops[None, has_picks].astype(np.uint64),
            )

    totals = history.counts.sum(axis=0, dtype=np.float64)
    return Batch(
        offer, int(totals.sum()), int(totals.any(axis=1).sum()), totals.shape[1], len(listed), windows
    )


def new_window(
    source: Source,
    sequence: int,
    time_ms: int,
    buckets: tuple[Bucket, ...],
    layer_ids: Array,
    counts: Array,
    gate_sums: Array,
    **fields: Any,
) -> Window:
    nothing = np.zeros(len(layer_ids), np.uint64)
    unknown: dict[str, Any] = {"top_k": 0, "steps": nothing, "timed_steps": nothing, "time_ns": nothing}
    return Window(
        source=source,
        sequence=sequence,
        start_ns=(time_ms - int(WINDOW_S * 1000)) * 10**6,
        end_ns=time_ms * 10**6,
        buckets=buckets,
        layer_ids=layer_ids.astype(np.uint16),
        counts=counts,
        gate_sums=gate_sums.astype(np.float32),
        status=CLOSED,
        **unknown | fields,
    )


def hashed(*parts: Any) -> int:
    """63 bits, from bytes and arrays."""
    digest = hashlib.sha256()
    for each in parts:
        digest.update(each)
    return int.from_bytes(digest.digest()[:8]) >> 1


def stream_of(*sender: object) -> int:
    return IMPORT_MARK << 32 | hashed(repr(sender).encode()) % 2**32


def _check_storable(name: str, grid: Array) -> None:
    try:
        for index, window in enumerate(grid if grid.dtype.kind == "f" else ()):
            where = f"{name} of window {index}" if len(grid) > 1 else name
            check_numbers(window, place_in(where, window.shape), whole=True)
        totals = grid.sum(axis=0, dtype=np.float64)
        check_numbers(totals, place_in("the total", totals.shape))
    except UserError as error:
        raise UserError(
            f"The store holds whole numbers of picks, and {error} hot, "
            "plan and tiers can read the file itself."
        ) from None
