"""The vLLM plugin. vLLM calls `register` in each of its processes, before it makes a worker.

The imports wait until they are needed, so that without MOESCOPE_URL it costs nothing.
"""

import functools
from typing import Any

from moescope_hooks.adapters.engine_settings import is_enabled
from moescope_hooks.adapters.refusal import log_refusal

_stand_down = functools.partial(log_refusal, "vLLM")


@functools.cache  # vLLM may call a plugin more than once
def register() -> None:
    if not is_enabled():
        return
    try:
        # The workers' own modules would load CUDA, into the front end too.
        from vllm.v1.worker.worker_base import WorkerBase

        from moescope_hooks.adapters.vllm.patches import Patches
        from moescope_hooks.adapters.vllm.stopping import ask_before_killing

        with Patches(_stand_down) as patches:
            patches.wrap(WorkerBase, "__init__", before=_await_model)
            ask_before_killing(patches)
    except Exception as error:
        _stand_down(error)


def _await_model(worker: Any, *_: Any, **__: Any) -> None:
    """By the end of `load_model`, the kernels are chosen and no graph has been captured."""
    from moescope_hooks.adapters.vllm.identity import propose_replica
    from moescope_hooks.adapters.vllm.patches import Patches
    from moescope_hooks.adapters.vllm.worker import attach

    with Patches(_stand_down) as patches:
        patches.wrap(
            worker,
            "load_model",
            before=lambda *_, **__: propose_replica(worker),
            after=lambda _: attach(worker),
        )
