"""The vLLM plugin. vLLM calls `register` in each of its processes, before it makes a worker."""

import functools
import logging
from typing import Any

from moescope_hooks.adapters.engine_settings import is_enabled
from moescope_hooks.adapters.vllm.patches import Patches

logger = logging.getLogger("moescope")


@functools.cache  # vLLM may call a plugin more than once
def register() -> None:
    if not is_enabled():
        return
    try:
        # The workers' own modules would load CUDA, into the front end too.
        from vllm.v1.worker.worker_base import WorkerBase

        with Patches(_stand_down) as patches:
            patches.wrap(WorkerBase, "__init__", before=_await_model)
    except Exception as error:
        _stand_down(error)


def _await_model(worker: Any, *_: Any, **__: Any) -> None:
    """By the end of `load_model`, the kernels are chosen and no graph has been captured."""

    def loaded(_: None) -> None:
        from moescope_hooks.adapters.vllm.worker import attach

        attach(worker)

    with Patches(_stand_down) as patches:
        patches.wrap(worker, "load_model", after=loaded)


def _stand_down(error: Exception) -> None:
    logger.warning(
        "moescope cannot attach to this vLLM, which serves on untouched. %s: %s", type(error).__name__, error
    )
