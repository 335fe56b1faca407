"""What several test files share: a real collector, and windows to send it."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource

from moescope_schema import wire
from moescope_schema.window import Bucket, Source, Window

ROOT = Path(__file__).parents[1]
MOESCOPE = [sys.executable, "-m", "moescope_collector"]
PROTOBUF = {"content-type": "application/x-protobuf"}


def environment(data, **settings):
    return os.environ | {"MOESCOPE_DATA": str(data)} | settings


def moescope(data, *arguments, **settings):
    command = [*MOESCOPE, *arguments]
    return subprocess.run(
        command, env=environment(data, **settings), capture_output=True, text=True, timeout=180
    )


def only_message(result):
    """The one line that a refused command must print."""
    assert result.returncode == 1, result
    assert len(result.stderr.strip().splitlines()) == 1, result.stderr
    return result.stderr.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


class Collector:
    def __init__(self, data, port=0, grpc_port=0, program=MOESCOPE, variables=None, **settings):
        """`variables` takes the place of this process's environment."""
        self.data = data
        self.process = subprocess.Popen(
            [*program, "serve", "--port", str(port), "--grpc-port", str(grpc_port)],
            env=variables or environment(data, **settings),
            stdout=subprocess.PIPE,
            text=True,
        )
        first_line = self.process.stdout.readline()
        assert first_line, "the collector did not start: see its standard error"
        self.url, self.grpc_url = re.findall(r"(?:http|grpc)://\S+", first_line)
        self.token = settings.get("MOESCOPE_TOKEN") or (data / "token").read_text().strip()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=60)

    def run(self, *arguments, **settings):
        return moescope(self.data, *arguments, **settings)

    def post(self, *bodies, **headers):
        return self.http.post("/v1/logs", content=otlp_request(*bodies), headers=PROTOBUF | headers)

    def send(self, *windows):
        response = self.post(*map(wire.encode, windows))
        assert (response.status_code, response.content) == (200, b"")

    def rows(self, sql):
        response = self.http.post(
            "/api/sql", json={"sql": sql}, headers={"authorization": f"Bearer {self.token}"}
        )
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    def trace(self, model):
        return self.rows(
            f"SELECT * FROM moe_expert_trace WHERE model = '{model}' ORDER BY layer_idx, expert_idx"
        )

    def counts(self, model, layers, experts):
        """`[layers, experts]`, read from `moe_expert_trace`."""
        counts = np.zeros((layers, experts), np.int64)
        for row in self.trace(model):
            counts[row["layer_idx"], row["expert_idx"]] += row["token_count"]
        return counts


def make_window(model, counts, *, gate=0.25, layer_us=100, steps=1, ago_s=0, **fields):
    """`counts` is `[layers, experts]` or `[buckets, layers, experts]`. None makes `layer_us` unknown."""
    counts = np.array(counts, np.uint64, ndmin=3)
    per_layer = np.ones(counts.shape[1], np.uint64)
    end_ns = time.time_ns() - int(ago_s * 1e9)
    defaults = {
        "source": Source(model, gpu_id=0, stream=secrets.randbits(63)),
        "sequence": 0,
        "start_ns": end_ns - 10**10,
        "end_ns": end_ns,
        "top_k": 2,
        "buckets": (Bucket(),),
        "layer_ids": np.arange(counts.shape[1], dtype=np.uint16),
        "counts": counts,
        "gate_sums": (counts * gate).astype(np.float32),
        "steps": per_layer * steps,
        "timed_steps": per_layer * (0 if layer_us is None else steps),
        "time_ns": per_layer * (layer_us or 0) * 1000 * steps,
    }
    return Window(**defaults | fields)


def otlp_request(*bodies, event_name=wire.EVENT_NAME):
    """Encoded by OpenTelemetry's own encoder."""
    resource = Resource.get_empty()
    records = [ReadableLogRecord(LogRecord(event_name=event_name, body=body), resource) for body in bodies]
    return encode_logs(records).SerializeToString()
