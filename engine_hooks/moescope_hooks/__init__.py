"""The part of moescope that runs inside the engine."""

from moescope_hooks.adapters.transformers.discovery import UnsupportedModelError
from moescope_hooks.adapters.transformers.instrumentation import Instrumentation, instrument
from moescope_hooks.recorder import Recorder

__all__ = ["Instrumentation", "Recorder", "UnsupportedModelError", "instrument"]
