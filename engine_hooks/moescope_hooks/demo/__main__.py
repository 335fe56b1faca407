"""Takes its options as one JSON argument, reports in JSON lines, and stops when standard input closes."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from itertools import count

from moescope_hooks import UnsupportedModelError, instrument
from moescope_hooks.demo.models import DemoError, DemoModel, load, tiny
from moescope_hooks.demo.traffic import KINDS, batches

WINDOW_S = 2.0  # short, so that the page moves
SECONDS_PER_KIND = 60.0  # when there is no duration to halve
# The collector's rules warm up on 8 spans with traffic. Then two more show that they keep quiet.
SPAN_S, WARM_UP_SPANS = 10, 10
TENANTS = {"prose": "book-club", "code": "code-assistant"}
SECONDS_PER_REPORT = 1.0
SAMPLE_RATE = 0.1

loaded = threading.Event()
stopping = threading.Event()
# Libraries may print, so the reports get standard output to themselves.
reports = os.dup(sys.stdout.fileno())
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def report(**event: object) -> None:
    with suppress(BrokenPipeError):  # the reader is gone, so standard input has closed too
        os.write(reports, json.dumps(event).encode() + b"\n")


def stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    stopping.set()
    if not loaded.is_set():
        os._exit(0)  # a download cannot be interrupted gently, and there is nothing to deliver yet


def send(model: DemoModel, kind: str, seconds: float, spans: int = 1) -> None:
    """Generates from padded batches of one kind of text. On a slow machine, it goes on to fill `spans`."""
    report(traffic=kind, model=model.name, seconds=seconds, since=time.time())
    started = reported = time.monotonic()
    requests = tokens = 0
    busy_spans = set()
    with instrument(model.hf_model, model=model.name, window_s=WINDOW_S, sample_rate=SAMPLE_RATE) as hooks:
        for prompts in batches(kind):
            ids = [f"{kind}-{requests + row}" for row in range(len(prompts))]
            with hooks.requests(tenants=[TENANTS[kind]] * len(prompts), ids=ids):
                tokens += model.generate(prompts, stopping)
            busy_spans.add(time.time() // SPAN_S)
            requests += len(prompts)
            now = time.monotonic()
            is_last = stopping.is_set() or (now - started >= seconds and len(busy_spans) >= spans)
            if is_last or now - reported >= SECONDS_PER_REPORT:
                report(requests=requests, tokens=tokens, elapsed_s=now - started)
                reported = now
            if hooks.recorder.fault:
                raise DemoError(f"The routing of {model.name} cannot be recorded: {hooks.recorder.fault}")
            if is_last:
                break
    report(delivered=kind)


def main(model: str | None, duration_s: float | None) -> None:
    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    try:
        demo_model = tiny() if model is None else load(model, lambda message: report(say=message))
        loaded.set()
        report(say=f"Running {demo_model.name} on {demo_model.hf_model.device}.")
        for turn in range(len(KINDS)) if duration_s else count():
            if stopping.is_set():
                break
            kind = KINDS[turn % len(KINDS)]
            if duration_s:
                send(demo_model, kind, duration_s / len(KINDS))
            elif turn == 0:
                send(demo_model, kind, WARM_UP_SPANS * SPAN_S, WARM_UP_SPANS)
            else:
                send(demo_model, kind, SECONDS_PER_KIND)
    except (DemoError, UnsupportedModelError) as error:
        report(error=str(error))


main(**json.loads(sys.argv[1]))
