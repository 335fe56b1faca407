"""Gives each MoE model of a worker its recorder, or a report of why it has none."""

from typing import Any

from moescope_hooks.adapters.classes import is_a
from moescope_hooks.adapters.refusal import report_refusal
from moescope_hooks.adapters.vllm.identity import identity_of
from moescope_hooks.adapters.vllm.stopping import close_at_the_end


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
        recorder = report_refusal(error, identity)
    if recorder is not None:
        close_at_the_end(worker, recorder)
