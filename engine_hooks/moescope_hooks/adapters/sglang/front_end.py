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

from moescope_hooks.adapters.sglang.batches import WARM_UP_PREFIX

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


def stop_schedulers(engine: Any, *_: Any, **__: Any) -> None:
    """`Engine.shutdown` kills them, with their last windows. First ask them to stop, as the server does."""
    try:
        manager = engine.tokenizer_manager
        if not engine._attached and manager is not None and collect_scheduler_processes():
            if manager._subprocess_watchdog is not None:  # or it takes their exit for a crash
                manager._subprocess_watchdog.stop()
            manager._dispatch_to_scheduler(ShutdownReq())
            deadline = time.monotonic() + STOP_TIMEOUT_S
            while collect_scheduler_processes() and time.monotonic() < deadline:
                time.sleep(0.05)
    except Exception as error:
        logger.warning("moescope may lose its last window. %s: %s", type(error).__name__, error)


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
