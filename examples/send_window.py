"""Sends one window with only protobuf and HTTP, as an engine in another language would.

It follows docs/wire-format.md and imports nothing from moescope.
"""

import os
import secrets
import struct
import time
import urllib.request

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as otlp

now = time.time_ns()
integers = {
    "version": 1,
    "gpu_id": 0,
    "stream": secrets.randbits(63),
    "sequence": 0,
    "start_unix_nano": now - 10**10,
    "end_unix_nano": now,
    "experts": 4,
    "top_k": 2,
    "count_bytes": 4,
}
arrays = {
    "layer_ids": struct.pack("<2H", 3, 4),
    "counts": struct.pack("<8I", 5, 0, 3, 2, 1, 1, 4, 4),  # layer 3, then layer 4
    "gate_sums": struct.pack("<8f", 3.0, 0.0, 1.5, 0.5, 0.5, 0.5, 2.0, 2.0),
    "steps": struct.pack("<2Q", 1, 1),
    "timed_steps": struct.pack("<2Q", 1, 0),  # layer 4 was not timed
    "time_ns": struct.pack("<2Q", 200_000, 0),
}

request = otlp.ExportLogsServiceRequest()
event = request.resource_logs.add().scope_logs.add().log_records.add(event_name="moescope.window")
body = event.body.kvlist_value.values
body.add(key="model").value.string_value = "by-hand"
body.add(key="buckets").value.array_value.values.add().kvlist_value.SetInParent()  # one, with no labels
for key, integer in integers.items():
    body.add(key=key).value.int_value = integer
for key, packed in arrays.items():
    body.add(key=key).value.bytes_value = packed

url = os.environ.get("MOESCOPE_URL", "http://127.0.0.1:4318") + "/v1/logs"
post = urllib.request.Request(url, request.SerializeToString(), {"Content-Type": "application/x-protobuf"})
with urllib.request.urlopen(post) as reply:
    print(otlp.ExportLogsServiceResponse.FromString(reply.read()).partial_success.error_message or "Stored.")
