"""The engine plugins' environment variables. Every engine process loads this, so it imports little."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

TENANT = re.compile(r"tenant=([^;]+);")

# Each variable's Recorder option, and its type.
OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "MOESCOPE_MODEL": ("model", str),
    "MOESCOPE_REVISION": ("revision", str),
    "MOESCOPE_REPLICA": ("replica", str),
    "MOESCOPE_WINDOW_S": ("window_s", float),
    "MOESCOPE_SAMPLE_RATE": ("sample_rate", float),
    "MOESCOPE_MAX_BUCKETS": ("max_buckets", int),
}


def is_enabled() -> bool:
    return bool(os.environ.get("MOESCOPE_URL", "").strip())


def with_overrides(options: dict[str, Any]) -> dict[str, Any]:
    """The Recorder's options as the engine gives them, and as the user wants them."""
    for variable, (option, parse) in OPTIONS.items():
        if (value := _read(variable, parse)) is not None:
            options = options | {option: value}
    if first_gpu := _read("MOESCOPE_FIRST_GPU", int):
        options = options | {"gpu_id": first_gpu + (options.get("gpu_id") or 0)}
    return options


@lru_cache(maxsize=4096)  # each running request is asked about at every step
def tenant_of(request_id: str) -> str:
    """Clients of both engines can choose the request id, so it carries the tenant: `tenant=acme;1234`."""
    found = TENANT.search(request_id, endpos=1024)
    return found[1] if found else ""


def _read(variable: str, parse: Callable[[str], Any]) -> Any:
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        return parse(text)
    except ValueError:
        raise ValueError(f"{variable} must be a {'whole ' * (parse is int)}number, not {text!r}") from None
