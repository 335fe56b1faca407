"""Gives each MoE model of a worker its recorder, or a report of why it has none."""

from typing import Any

from moescope_hooks.adapters.engine_settings import with_overrides
from moescope_hooks.adapters.vllm.batches import is_a
from moescope_hooks.adapters.vllm.identity import identity_of
from moescope_hooks.adapters.vllm.patches import Patches
from moescope_hooks.recorder import Recorder

CLOSE_TIMEOUT_S = 4.0  # vLLM gives a worker 5 s to exit


def attach(worker: Any) -> None:
    config = worker.vllm_config
    if is_a(worker.model_runner, "MMEncoderModelRunner"):  # it runs no language model
        return
    if config.model_config.is_moe:
        _attach_role(worker, "target")
    if worker.get_draft_model() is not None and config.speculative_config.draft_model_config.is_moe:
        _attach_role(worker, "draft")


def _attach_role(worker: Any, role: str) -> None:
    identity = identity_of(worker, role)
    try:
        # Here, so that a vLLM whose modules have moved is reported in the telemetry too.
        from moescope_hooks.adapters.vllm.model import tap_model

        recorder = tap_model(worker, identity)
    except Exception as error:
        recorder = Recorder(layers=1, experts=1, **with_overrides(identity))
        recorder.fail(error)
    if recorder is not None:
        with Patches(recorder.fail) as patches:  # workers exit without running atexit
            patches.wrap(worker, "shutdown", before=lambda: recorder.close(CLOSE_TIMEOUT_S))
