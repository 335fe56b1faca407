"""The SGLang plugin. SGLang calls `register` in each of its processes, before it builds anything."""

import multiprocessing
import sys

from moescope_hooks.adapters.engine_settings import is_enabled
from moescope_hooks.adapters.refusal import log_refusal


def register() -> None:
    if not is_enabled():
        return
    # The launcher checks every hook, and alone speaks of it. Its children import no more than they have to.
    is_launcher = multiprocessing.parent_process() is None
    if not is_launcher and "sglang.srt.managers.scheduler" not in sys.modules:
        return
    try:
        from moescope_hooks.adapters.sglang import hooks

        hooks.install(front_end=is_launcher or "sglang.srt.entrypoints.http_server" in sys.modules)
    except Exception as error:
        if is_launcher:
            log_refusal("SGLang", error)
