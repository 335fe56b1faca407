"""The part of moescope that runs inside the engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from moescope_hooks.adapters.transformers.instrumentation import Instrumentation, instrument
    from moescope_hooks.adapters.transformers.layer import UnsupportedModelError
    from moescope_hooks.counting.buckets import Request
    from moescope_hooks.recorder import Recorder

__all__ = ["Instrumentation", "Recorder", "Request", "UnsupportedModelError", "instrument"]

_MODULES = {
    "Instrumentation": "adapters.transformers.instrumentation",
    "Recorder": "recorder",
    "Request": "counting.buckets",
    "UnsupportedModelError": "adapters.transformers.layer",
    "instrument": "adapters.transformers.instrumentation",
}


def __getattr__(name: str) -> Any:
    """On first use: engines load the plugins in every process, and without MOESCOPE_URL those do nothing."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
