"""What a benchmark starts: a process, and a collector, a Redis and a webhook, all on loopback."""

import json
import multiprocessing
import os
import re
import resource
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import redis

from benchmarks.common.timing import cpu_s, peak_bytes

MOESCOPE = [sys.executable, "-m", "moescope_collector"]
# The user's settings could send made-up traffic to a real collector. And an installed copy has its bytecode.
LEFT_OUT = re.compile("MOESCOPE_|OTEL_|PYTHONDONTWRITEBYTECODE")
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would count as the collector's start
REDIS_SERVER = shutil.which("redis-server", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not LEFT_OUT.match(name)}
    return inherited | {f"MOESCOPE_{name.upper()}": str(value) for name, value in settings.items()}


def new_process():
    """An executor whose work leaves nothing in this process's memory, and finds nothing of it."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Start(NamedTuple):
    seconds: float
    cpu_s: float
    peak_bytes: int | None


class Collector:
    """`moescope serve`, once it is ready. Each setting is the name of a variable, without MOESCOPE_."""

    def __init__(self, data, port=0, **settings):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files)
        )  # one for each sender
        self.environment = environment(data=data, **settings)
        command = [*MOESCOPE, "serve", "--port", str(port), "--grpc-port", "0"]
        started = time.perf_counter()
        self.process = psutil.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
        try:
            self.url, self.grpc_url = re.findall(r"(?:http|grpc)://\S+", self.process.stdout.readline())
            token = {"authorization": f"Bearer {Path(data, 'token').read_text().strip()}"}
            self.http = httpx.Client(
                base_url=self.url, headers=token, trust_env=False, timeout=300, verify=NO_TLS
            )
            self.get("/readyz")
            self.start = Start(
                time.perf_counter() - started, cpu_s(self.process), peak_bytes(self.process.pid)
            )
        except BaseException:
            self.process.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        with suppress(psutil.NoSuchProcess):  # the soak kills it
            self.process.terminate()
        self.process.communicate()

    def get(self, path, **parameters):
        return _checked(self.http.get(path, params=parameters)).json()

    def post(self, path, **body):
        return _checked(self.http.post(path, json=body))

    def sql(self, statement):
        """As tab-separated text."""
        return self.post("/api/sql", sql=statement, format="TSV").text

    def hottest(self, model, **parameters):
        """It waits for the rollups."""
        return self.get("/api/routing", model=model, **parameters)

    def picks(self, model, view="moe_expert_history(span_s = 3600)"):
        return int(self.sql(f"SELECT sum(token_count) FROM {view} WHERE model = '{model}'"))


@contextmanager
def empty_collector(**settings):
    with tempfile.TemporaryDirectory() as data, Collector(data, **settings) as collector:
        yield collector


@contextmanager
def collector_for_hooks():
    """The hooks of this process send to it."""
    with empty_collector() as collector:
        clean = environment(url=collector.url)
        os.environ.clear()
        os.environ.update(clean)
        yield collector


@contextmanager
def redis_server(port=None):
    """Yields its URL and its process. It is on TCP, as a gateway would reach it."""
    assert REDIS_SERVER, "this needs redis-server 8, which `make setup` installs"
    url = f"redis://127.0.0.1:{(port := port or free_port())}"
    command = [REDIS_SERVER, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
                    client.ping()
                    break
                time.sleep(0.05)
            yield url, process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def webhook():
    """Yields its URL, and the list of what it has been sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def _checked(response):
    assert response.is_success, f"{response.url}: {response.status_code} {response.text[:500]}"
    return response
