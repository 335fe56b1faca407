"""A simulated fleet: windows of fresh random counts, posted as fast as they are answered."""

import asyncio
import functools
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource

from harness import skewed_shares
from moescope_schema import wire
from moescope_schema.window import Audit, Bucket, Source, Window

PICKS_PER_LAYER = 80_000  # 1,000 tokens a second, top-8, for 10 seconds
STEPS = 300


@dataclass(frozen=True)
class Fleet:
    """`windows` from each sender, spread evenly over the hour from `start_ns`."""

    layers: int
    experts: int
    senders: range
    windows: int
    start_ns: int
    model: str = "bench"

    @property
    def cells(self):
        return self.layers * self.experts * len(self.senders) * self.windows

    def end_ns(self, sender, sequence):
        phase = (sender - self.senders.start) / len(self.senders)
        return self.start_ns + int((sequence + phase) * 3600e9 / self.windows)

    def routing(self):
        """Counts and mean gate weights, both flat `[layers * experts]`. Drawing each anew would take longer
        than storing it, so they come from a random place in a long run of noise."""
        mean, spread, noise, gates, random = _noise(self.layers, self.experts)
        first, second = random.integers(len(noise) - len(mean), size=2)
        counts = np.maximum(mean + spread * noise[first : first + len(mean)], 0).astype(np.uint16)
        return counts, gates[second : second + len(mean)]

    def request(self, sender, sequence, end_ns=None):
        message, fields = _template(self.layers, self.experts)
        counts, gates = self.routing()
        end_ns = end_ns or self.end_ns(sender, sequence)
        fields["stream"].int_value = fields["gpu_id"].int_value = sender
        fields["rank"].int_value, fields["replica"].string_value = sender % 8, f"replica-{sender // 8}"
        fields["sequence"].int_value, fields["model"].string_value = sequence, self.model
        fields["start_unix_nano"].int_value, fields["end_unix_nano"].int_value = end_ns - 10**10, end_ns
        fields["counts"].bytes_value, fields["gate_sums"].bytes_value = (
            counts.tobytes(),
            (counts * gates).tobytes(),
        )
        return message.SerializeToString()

    def send(self, url):
        """Returns the number of 503 replies, each of which is followed by a retry."""

        async def sender(number):
            connection, refusals = await asyncio.open_connection(*urlsplit(url).netloc.split(":")), 0
            for sequence in range(self.windows):
                body = self.request(number, sequence)
                while not await _post(*connection, body):
                    refusals += 1
                    await asyncio.sleep(1)
            connection[1].close()
            return refusals

        async def everyone():
            return sum(await asyncio.gather(*map(sender, self.senders)))

        return asyncio.run(everyone())


def otlp_request(window):
    record = LogRecord(event_name=wire.EVENT_NAME, body=wire.encode(window))
    return encode_logs([ReadableLogRecord(record, Resource.get_empty())])


async def _post(reader, writer, body):
    """By hand: an HTTP client would take more of the machine than the collector does."""
    head = "POST /v1/logs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    reply = await reader.readuntil(b"\r\n\r\n")
    content = await reader.readexactly(int(reply.partition(b"content-length: ")[2].split()[0]))
    assert reply.startswith(b"HTTP/1.1 503") or (reply.startswith(b"HTTP/1.1 200") and not content), content
    return not content


@functools.cache
def _noise(layers, experts):
    random = np.random.default_rng(0)
    mean = (skewed_shares(layers, experts).ravel() * PICKS_PER_LAYER).astype(np.float32)
    noise, gates = random.standard_normal((2, 2**23), np.float32)
    return mean, np.sqrt(mean), noise, 0.125 + 0.02 * gates, random


@functools.cache
def _template(layers, experts):
    ones = np.ones(layers, np.uint64)
    window = Window(
        source=Source("bench", 0, 0, ranks=8),
        sequence=0,
        start_ns=0,
        end_ns=time.time_ns(),
        top_k=8,
        buckets=(Bucket("decode"),),
        layer_ids=np.arange(layers, dtype=np.uint16),
        counts=np.full((1, layers, experts), 1000, np.uint64),
        gate_sums=np.zeros((1, layers, experts), np.float32),
        steps=ones * STEPS,
        timed_steps=ones * STEPS,
        time_ns=np.random.default_rng(0).integers(6e7, 9e7, layers, np.uint64),
        audit=Audit(ones * PICKS_PER_LAYER // 8, *[ones * 0] * 5),
    )
    message = otlp_request(window)
    body = message.resource_logs[0].scope_logs[0].log_records[0].body
    return message, {pair.key: pair.value for pair in body.kvlist_value.values}
