"""How a plugin says that it records nothing. Every engine process loads this, so it imports little."""

import logging
from typing import TYPE_CHECKING, Any

from moescope_hooks.adapters.engine_settings import with_overrides

if TYPE_CHECKING:
    from moescope_hooks.recorder import Recorder

logger = logging.getLogger("moescope")


def report_refusal(error: Exception, identity: dict[str, Any]) -> "Recorder":
    """In the log and in the telemetry, where silence would pass for an idle model."""
    from moescope_hooks.recorder import Recorder

    recorder = Recorder(layers=1, experts=1, **with_overrides(identity))
    recorder.fail(error)
    return recorder


def log_refusal(engine: str, error: Exception) -> None:
    """For when not even the model's name is known."""
    problem = f"{type(error).__name__}: {error}"
    logger.warning("moescope cannot attach to this %s, which serves on unrecorded. %s", engine, problem)
