"""Runs one `sglang.Engine` for each line of its input. Forking spares each SGLang's slow imports."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import conditions
import faults
import setproctitle


def run(job):
    folder = Path(job["folder"])
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.update(job["environment"])
    os.chdir(folder)
    signal.alarm(300)  # a stuck engine fails its test; its schedulers die with it
    for condition in job["conditions"]:
        (vars(conditions) | vars(faults))[condition]()
    engine = Engine(**job["options"])
    replies = [reply for batch in job["batches"] for reply in engine.generate(**batch)]
    engine.shutdown()
    (folder / "replies.json").write_text(json.dumps(replies))


if __name__ == "__main__":
    import sglang.srt.models.registry  # noqa: F401
    from sglang.srt.entrypoints.engine import Engine

    setproctitle.getproctitle()  # SGLang finds schedulers by title, which needs the untouched environment
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
    for line in sys.stdin:
        if not (child := os.fork()):  # not multiprocessing's, whose children are not launchers
            try:
                run(json.loads(line))
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(0)
        os.waitpid(child, 0)
        print("finished", flush=True)
