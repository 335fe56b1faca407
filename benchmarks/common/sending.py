"""Sends OTLP requests: from many senders at once as fast as they are answered, or in real time.

`streams` holds each sender's requests, in order. A refused request is sent again, as the hooks do.
"""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import grpc
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource

from moescope_schema import wire

PROTOBUF = {"content-type": "application/x-protobuf"}
EXPORT_LOGS = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
RETRY_S = 1
RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)  # gRPC cancels when too many wait


def as_message(window):
    record = LogRecord(event_name=wire.EVENT_NAME, body=wire.encode(window))
    return encode_logs([ReadableLogRecord(record, Resource.get_empty())])


def as_protobuf(window):
    return as_message(window).SerializeToString()


def over_http(url, streams, headers=PROTOBUF, path="/v1/logs"):
    """By hand: an HTTP client would take more of the machine than the collector does."""
    address = urlsplit(url)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\n" + "".join(
        map("%s: %s\r\n".__mod__, headers.items())
    )

    async def post(reader, writer, body):
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        content = await reader.readexactly(int(reply.partition(b"content-length: ")[2].split()[0]))
        status = int(reply.split()[1])
        assert status == 503 or (status == 200 and content in (b"", b"{}")), (status, content)
        return status == 200

    async def sender(bodies):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        with closing(writer):
            for body in bodies:
                while not await post(reader, writer, body):
                    await asyncio.sleep(RETRY_S)

    async def everyone():
        await asyncio.gather(*map(sender, streams))

    asyncio.run(everyone())


def over_grpc(url, streams):
    own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]

    async def sender(bodies):
        async with grpc.aio.insecure_channel(urlsplit(url).netloc, own_connection) as channel:
            export = channel.unary_unary(EXPORT_LOGS)
            for body in bodies:
                while await (call := export(body)).code() in RETRYABLE:
                    await asyncio.sleep(RETRY_S)
                assert await call == b""

    async def everyone():
        await asyncio.gather(*map(sender, streams))

    asyncio.run(everyone())


@contextmanager
def in_real_time(collector, fleet):
    """Each sender posts each window as it ends, from now on. It yields the size of each request so far."""
    sizes, done, started_ns = [], threading.Event(), time.time_ns()

    def send(senders):
        first_span = int((started_ns / 1e9 - fleet.since) // fleet.span_s)
        for span, sender in ((span, each) for span in itertools.count(first_span) for each in senders):
            if (end_ns := fleet.end_ns(sender, span)) < started_ns:
                continue
            if done.wait(end_ns / 1e9 - time.time()):
                return
            over_http(collector.url, [[body := as_protobuf(fleet.window(sender, span))]])
            sizes.append(len(body))

    threads = min(len(fleet.senders), 128)  # each waits for its answer
    with ThreadPoolExecutor(threads) as pool:
        jobs = [pool.submit(send, fleet.senders[first::threads]) for first in range(threads)]
        try:
            yield sizes
        finally:
            done.set()
    for job in jobs:
        job.result()
