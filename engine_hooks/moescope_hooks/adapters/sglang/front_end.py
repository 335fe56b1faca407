"""In the process that takes requests: marks the server's own ones, and lets the schedulers finish."""

import logging
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import requests
from sglang.srt.managers.io_struct import ShutdownReq
from sglang.srt.managers.tokenizer_manager import collect_scheduler_processes
from sglang.srt.runtime_context import get_serving

from moescope_hooks.adapters.refusal import log_refusal, report_refusal
from moescope_hooks.adapters.sglang.batches import WARM_UP_PREFIX
from moescope_hooks.adapters.sglang.model import server_name

logger = logging.getLogger("moescope")

STOP_TIMEOUT_S = 5.0


def mark_warm_up(*_: Any, **__: Any) -> None:
    """The server warms up by posting to itself. Only an id can tell that request from an early client's."""
    vars(sys.modules["sglang.srt.entrypoints.http_server"])["requests"] = _MarkingRequests()


async def mark_custom_warm_ups(execute: Callable[..., Awaitable[None]], *args: Any, **kwargs: Any) -> None:
    """Those of `--warmups` call the tokenizer manager, before the server listens."""
    manager = next((value for value in (*args, *kwargs.values()) if hasattr(value, "generate_request")), None)
    if manager is None:
        return await execute(*args, **kwargs)
    generate = manager.generate_request

    def marked(request: Any, *args: Any, **kwargs: Any) -> Any:
        request.rid = request.rid or _warm_up_id()
        return generate(request, *args, **kwargs)

    manager.generate_request = marked
    try:
        return await execute(*args, **kwargs)
    finally:
        del manager.generate_request


def report_ray(launched: Any, *_: Any, **__: Any) -> None:
    """SGLang loads no plugins in the schedulers that are Ray's actors, so only the launcher can say so."""
    try:
        manager, _, _, schedulers = launched[:4]
        if hasattr(schedulers, "scheduler_actors") and _may_have_experts(manager):
            error = NotImplementedError("SGLang loads no plugins in Ray's actors; start it without --use-ray")
            report_refusal(error, {"model": get_serving().served_model_name, "replica": server_name()})
    except Exception as error:
        log_refusal("SGLang", error)


def stop_schedulers(engine: Any, *_: Any, **__: Any) -> None:
    """`Engine.shutdown` kills them, with their last windows. First ask them to stop, as the server does."""
    try:
        manager = engine.tokenizer_manager
        owns_schedulers = not engine._attached and manager is not None and collect_scheduler_processes()
        if not (owns_schedulers and _may_have_experts(manager)):
            return
        if manager._subprocess_watchdog is not None:  # or it takes their exit for a crash
            manager._subprocess_watchdog.stop()
        manager._dispatch_to_scheduler(ShutdownReq())
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while collect_scheduler_processes() and time.monotonic() < deadline:
            time.sleep(0.05)
    except Exception as error:
        logger.warning("moescope may lose its last window. %s: %s", type(error).__name__, error)


def _may_have_experts(manager: Any) -> bool:
    """This process has only the configuration, where each family has its own name for their number."""
    if not hasattr(manager, "model_config"):  # with several tokenizer workers, or none
        return True
    settings = manager.model_config.hf_text_config.to_dict()
    return any(value and ("expert" in name or "moe" in name) for name, value in settings.items())


class _MarkingRequests:
    """The `requests` module, as SGLang's HTTP server alone sees it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(requests, name)

    def post(self, url: str, **options: Any) -> requests.Response:
        if url.endswith(("/generate", "/encode")) and isinstance(options.get("json"), dict):
            options["json"] = {"rid": _warm_up_id()} | options["json"]
        return requests.post(url, **options)


def _warm_up_id() -> str:
    return WARM_UP_PREFIX + uuid.uuid4().hex
