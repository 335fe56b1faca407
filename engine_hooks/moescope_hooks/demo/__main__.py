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
SECONDS_PER_KIND = 45.0  # when there is no duration to halve
SECONDS_PER_REPORT = 1.0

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


def send(model: DemoModel, kind: str, seconds: float) -> None:
    """Generates from padded batches of one kind of text. At least one batch runs."""
    report(traffic=kind, model=model.name, seconds=seconds, since=time.time())
    started = reported = time.monotonic()
    requests = tokens = 0
    with instrument(model.hf_model, model=model.name, window_s=WINDOW_S) as hooks:
        for prompts in batches(kind):
            tokens += model.generate(prompts, stopping)
            requests += len(prompts)
            now = time.monotonic()
            is_last = stopping.is_set() or now - started >= seconds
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
            send(
                demo_model,
                KINDS[turn % len(KINDS)],
                duration_s / len(KINDS) if duration_s else SECONDS_PER_KIND,
            )
    except (DemoError, UnsupportedModelError) as error:
        report(error=str(error))


main(**json.loads(sys.argv[1]))
