"""Sends a file's windows to a collector."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from moescope_collector.cli.client import CollectorClient
from moescope_collector.cli.progress import progress
from moescope_collector.errors import BusyError, UserError
from moescope_collector.files import read_file
from moescope_collector.files.dump import Dump
from moescope_collector.files.windows import Batch, Naming, dump_batch
from moescope_schema import wire
from moescope_schema.imports import Claim
from moescope_schema.limits import as_label
from moescope_schema.window import Window

REQUEST_BYTES = 2**22  # a small part of what the collector takes in at once, so that engines keep their turn
REQUEST_ROWS = 2**15
WINDOW_ROWS = 16  # what a window costs beside its rows
IN_FLIGHT = 2
TRIES, RETRY_S = 30, 1
VALUE_FIELDS = {str: "string_value", int: "int_value", bool: "bool_value", bytes: "bytes_value"}
RESUME = "Run the same command again to finish the import; nothing will count twice."


def prepare(file: Path, experts: int | None, naming: Naming) -> tuple[list[Batch], tuple[str, ...]]:
    """Reads and checks all of the file before any of it is sent. With its batches come its notes."""
    with progress("Reading"):
        content = read_file(file, experts)
    try:
        if isinstance(content, Dump):
            return [dump_batch(content, naming)], content.notes
        from moescope_collector.files.trace_windows import trace_batches

        return trace_batches(content, naming), content.notes
    except UserError as error:
        raise UserError(f"{as_label(file)}: {error}") from None


def send(client: CollectorClient, batches: list[Batch]) -> list[Claim]:
    """Where each batch is. Those marked as stored were there before, and have not been sent."""
    offers = [asdict(batch.offer) for batch in batches]
    claims = [Claim(**claim) for claim in client.records("/api/imports", "shift_s", json=offers)]
    new = [(batch, claim) for batch, claim in zip(batches, claims, strict=True) if not claim.is_stored]
    if not new:
        return claims
    try:
        with progress("Importing") as bar:
            windows = (window for batch, claim in new for window in batch.windows(claim))
            count = sum(batch.window_count for batch, _ in new)
            _post_all(client, _requests(bar.track(windows, count)))
            client.request("POST", "/api/imports/end", json=offers)
    except UserError as error:
        raise UserError(f"{error} {RESUME}") from None
    except KeyboardInterrupt:
        print(f"moescope: Interrupted. {RESUME}", file=sys.stderr)
        raise
    return claims


def _post_all(client: CollectorClient, bodies: Iterable[bytes]) -> None:
    """The next request is made while the collector stores the last."""
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        posts: deque[Future[None]] = deque()
        for body in bodies:
            if len(posts) == IN_FLIGHT:
                posts.popleft().result()
            posts.append(pool.submit(_post, client, body))
        for post in posts:
            post.result()


def _post(client: CollectorClient, body: bytes, tries: int = TRIES) -> None:
    try:
        reply = client.request("POST", "/v1/logs", protobuf=body)
    except BusyError:
        if tries == 1:
            raise
        time.sleep(RETRY_S)
        _post(client, body, tries - 1)
    else:
        outcome = logs.ExportLogsServiceResponse.FromString(reply.content).partial_success
        if outcome.rejected_log_records:
            raise UserError(f"The collector refused some windows: {outcome.error_message}.")
        client.request("POST", "/api/imports/wait")


def _requests(windows: Iterable[Window]) -> Iterator[bytes]:
    windows = iter(windows)
    while True:
        request, size, rows = logs.ExportLogsServiceRequest(), 0, 0
        records = request.resource_logs.add().scope_logs.add().log_records
        for window in windows:
            record = records.add(event_name=wire.EVENT_NAME)
            _fill(record.body, wire.encode(window))
            size += record.ByteSize()
            rows += WINDOW_ROWS + len(window.buckets) * len(window.layer_ids)
            if size >= REQUEST_BYTES or rows >= REQUEST_ROWS:
                break
        if not records:
            return
        yield request.SerializeToString()


def _fill(target: AnyValue, value: Any) -> None:
    if isinstance(value, dict):
        add = target.kvlist_value.values.add
        for key, inner in value.items():
            _fill(add(key=key).value, inner)
    elif isinstance(value, list):
        for inner in value:
            _fill(target.array_value.values.add(), inner)
    else:
        setattr(target, VALUE_FIELDS[type(value)], value)
