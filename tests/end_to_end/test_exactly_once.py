"""Engines, a bad network and a collector that is killed: every table still holds exactly what was counted."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import torch

from moescope_hooks import Recorder, Request
from moescope_schema.sql import ROLLUP_SPANS_S
from support import PROTOBUF, Collector, free_port, wait_until

LAYERS, EXPERTS, TOP_K, ENGINES, KILLS = 3, 16, 2, 4, 3


@contextmanager
def bad_relay(target):
    """Doubles requests, loses replies, and sends old windows again, grouped with new ones."""
    chance, earlier = random.Random(0), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            earlier.append(body)
            body += chance.choice(earlier)  # protobuf messages merge when they are joined
            with suppress(httpx.TransportError):
                for _ in range(chance.choice([1, 2])):
                    reply = client.post("/v1/logs", content=body, headers=PROTOBUF)
                if chance.random() < 0.7:
                    self.send_response(reply.status_code)
                    self.end_headers()
                    self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with (
        httpx.Client(base_url=target, trust_env=False) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", earlier
        finally:
            server.shutdown()


def engine(rank, url, stop):
    """Returns its own count of what it routed."""
    generator, counted = torch.Generator().manual_seed(rank), np.zeros((LAYERS, EXPERTS), np.int64)
    options = {"layers": LAYERS, "experts": EXPERTS, "rank": rank, "ranks": ENGINES, "window_s": 0.03}
    recorder = Recorder(model="m", endpoint=url, **options)
    while not stop.wait(0.01):
        ids = torch.rand(LAYERS, 8, EXPERTS, generator=generator).topk(TOP_K).indices
        with recorder.step(requests=[Request(3, "decode", "acme"), Request(5, "prefill")]):
            for layer in range(LAYERS):
                recorder.record(layer, ids[layer])
                counted[layer] += np.bincount(ids[layer].flatten(), minlength=EXPERTS)
    recorder.close(timeout_s=60)
    return counted


def stored(collector, view):
    counts = np.zeros((LAYERS, EXPERTS), np.int64)
    for row in collector.rows(
        f"SELECT layer_idx, expert_idx, sum(token_count) AS n FROM {view} GROUP BY ALL"
    ):
        counts[row["layer_idx"], row["expert_idx"]] = row["n"]
    return counts.tolist()


def test_totals_are_exact_through_kills_lost_replies_and_doubled_requests(tmp_path):
    port, stop = free_port(), threading.Event()
    with bad_relay(f"http://127.0.0.1:{port}") as (url, requests), ThreadPoolExecutor(ENGINES) as pool:
        engines = [pool.submit(engine, rank, url, stop) for rank in range(ENGINES)]
        try:
            for kill in range(KILLS):
                with Collector(tmp_path, port) as collector:
                    enough = len(requests) + 30
                    wait_until(lambda enough=enough: len(requests) > enough)
                    time.sleep(0.017 * kill)
                    collector.process.kill()
        finally:
            stop.set()
        with Collector(tmp_path, port) as collector:
            counted = sum(each.result() for each in engines)
            collector.process.kill()  # before the last windows are rolled up
    with Collector(tmp_path) as collector:
        assert stored(collector, "moe_expert_trace") == counted.tolist()
        assert collector.http.get("/api/routing").json()["picks"] == counted.sum() > 0
        for span_s in ROLLUP_SPANS_S:
            assert stored(collector, f"moe_expert_history(span_s = {span_s})") == counted.tolist()
        audit = collector.rows(
            f"SELECT sum(picks) AS picks, sum(tokens) * {TOP_K} AS seen FROM moe_layer_audit"
        )
        assert audit == [{"picks": counted.sum(), "seen": counted.sum()}]
