"""Every function of SGLang's that the plugin hooks. The taps on a model's own objects are in `runner`."""

import pkgutil
from collections.abc import Callable
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from moescope_hooks.adapters.refusal import log_refusal
from moescope_hooks.adapters.sglang import batches, front_end, layer
from moescope_hooks.adapters.sglang.runner import RunnerTap, attach

CLOSE_TIMEOUT_S = 5.0  # for each of target and draft; SGLang kills a scheduler 15 s after asking it to stop

_taps: dict[Any, RunnerTap] = {}  # by ModelRunner


def _attach(_: None, runner: Any, *__: Any, **___: Any) -> None:
    """By now the model is loaded and its kernels are chosen, and no graph is captured yet."""
    try:
        if tap := attach(runner):
            _taps[runner] = tap
    except Exception as error:
        log_refusal("SGLang", error)


def _replay_draft(execute: Callable[..., Any], graphs: Any, *args: Any, **kwargs: Any) -> Any:
    """A draft's graphs are replayed without `ModelRunner.forward`."""
    if tap := _taps.get(getattr(graphs, "model_runner", None)):
        return tap.serve(execute.__get__(graphs), *args, **kwargs)
    return execute(graphs, *args, **kwargs)


def _close(*_: Any, **__: Any) -> None:
    """Only after an orderly end. After a crash, nothing may delay the news of it."""
    while _taps:
        _taps.popitem()[1].recorder.close(CLOSE_TIMEOUT_S)


Hooks = dict[str, tuple[Callable[..., Any], Any]]

SCHEDULER_HOOKS: Hooks = {
    "model_executor.model_runner.ModelRunner.initialize": (_attach, HookType.AFTER),
    "managers.scheduler.Scheduler.run_batch": (batches.run_batch, HookType.AROUND),
    # Pipeline stages never leave their loop, and DP ranks may leave it at a peer's word alone.
    "managers.scheduler.Scheduler.handle_shutdown": (_close, HookType.AFTER),
    "managers.scheduler.Scheduler.run_event_loop": (_close, HookType.AFTER),
    "layers.moe.topk.BypassedTopKOutput.to_standard": (layer.on_materialized, HookType.AFTER),
    "layers.moe.mega_moe.run_mega_routed_experts": (layer.around_mega_moe, HookType.AROUND),
    **{
        f"speculative.{graphs}.execute": (_replay_draft, HookType.AROUND)
        for graphs in (
            "eagle_draft_cuda_graph_runner.EAGLEDraftCudaGraphRunner",
            "eagle_draft_extend_cuda_graph_runner.EAGLEDraftExtendCudaGraphRunner",
            "frozen_kv_mtp_cuda_graph_runner.FrozenKVMTPCudaGraphRunner",
        )
    },
}
FRONT_END_HOOKS: Hooks = {
    "entrypoints.http_server._wait_and_warmup": (front_end.mark_warm_up, HookType.BEFORE),
    "entrypoints.http_server.execute_warmups": (front_end.mark_custom_warm_ups, HookType.AROUND),
    "entrypoints.engine.Engine._launch_subprocesses": (front_end.report_ray, HookType.AFTER),
    "entrypoints.engine.Engine.shutdown": (front_end.stop_schedulers, HookType.BEFORE),
}


def install(*, front_end: bool) -> None:
    """All the hooks or, by raising, none. SGLang itself would skip a missing target and apply the rest."""
    wanted = SCHEDULER_HOOKS | FRONT_END_HOOKS if front_end else SCHEDULER_HOOKS
    hooks = {f"sglang.srt.{target}": hook for target, hook in wanted.items()}
    for target in hooks:
        pkgutil.resolve_name(target)
    for target, (hook, kind) in hooks.items():
        HookRegistry.register(target, hook, kind)
