"""Tells the taps when a pass serves requests. Warm-up, profile, capture and idle passes never do."""

from typing import Any

from moescope_hooks.adapters.classes import is_a
from moescope_hooks.adapters.vllm import batches
from moescope_hooks.adapters.vllm.batches import NO_ROWS, Rows
from moescope_hooks.adapters.vllm.layers import Layers
from moescope_hooks.adapters.vllm.patches import Patches

AUTOREGRESSIVE = "AutoRegressiveSpeculator"
PARALLEL = ("DFlashSpeculator", "DFlashProposer")
OLDER = "SpecDecodeBaseProposer"
KNOWN_DRAFTERS = (AUTOREGRESSIVE, "MultiModuleMTPSpeculator", *PARALLEL, OLDER)


def drafter_of(runner: Any) -> Any:
    return getattr(runner, "speculator", None) or getattr(runner, "drafter", None)


class Steps:
    """Follows one worker on behalf of its target model, or of the draft model if given the drafter."""

    def __init__(self, worker: Any, layers: Layers, patches: Patches, drafter: Any = None) -> None:
        self._runner = runner = worker.model_runner
        self._layers = layers
        self._drafter = drafter
        self._warm = False
        self._batch = NO_ROWS
        self._draft_passes: int | None = None  # announced so far, while the drafter works on `_batch`

        # The warm-up sends made-up requests down the same path as real ones. Dummy runs prepare no inputs.
        patches.wrap(
            worker,
            "compile_or_warm_up_model",
            before=lambda: self._set_warm(False),
            after=lambda _: self._set_warm(True),
        )
        if hasattr(runner, "prepare_inputs"):
            patches.wrap(runner, "prepare_inputs", after=self._prepared)
        else:
            patches.wrap(runner, "_prepare_inputs", before=self._preparing_on_older_runner)

        if drafter is None:
            patches.wrap(runner, "execute_model", after=lambda _: layers.check_all_ran(), always=layers.rest)
            return
        patches.wrap(drafter, "propose", before=self._begin_drafting, always=self._end_drafting)
        # Each of these is given the number of real rows in the passes that follow.
        if is_a(drafter, OLDER):
            patches.wrap(drafter, "_determine_batch_execution_and_padding", before=self._announced)
        else:
            patches.wrap(drafter, "_prepare_eplb_forward", before=self._announced)
        if is_a(drafter, AUTOREGRESSIVE):
            patches.wrap(drafter, "on_multi_step_decode_begin", before=self._announced)

    def _set_warm(self, warm: bool) -> None:
        self._warm = warm

    def _prepared(self, batch: Any) -> None:
        self._begin(batches.from_input_batch(batch, self._runner.adaptive_verification is not None))

    def _preparing_on_older_runner(self, scheduled: Any, *_: Any) -> None:
        self._begin(batches.from_older_runner(self._runner.input_batch, scheduled))

    def _begin(self, batch: Rows) -> None:
        if not self._warm:
            return
        if self._drafter is None:
            self._layers.serve(batch)
        else:
            self._batch = batch

    def _begin_drafting(self, *_: Any, dummy_run: bool = False, **__: Any) -> None:
        if self._batch.tokens and not dummy_run:
            self._draft_passes = 0
            if is_a(self._drafter, "StandaloneARSpeculator"):  # it adds a row to each request, unannounced
                self._announced(sum(self._batch.tokens) + len(self._batch.tokens))

    def _announced(self, tokens: int, *_: Any, **__: Any) -> None:
        if self._draft_passes is not None:
            follows = self._draft_passes == 0 and not is_a(self._drafter, *PARALLEL)
            self._draft_passes += 1
            self._layers.serve(
                (batches.following_target if follows else batches.drafting)(self._batch, tokens)
            )

    def _end_drafting(self) -> None:
        self._batch, self._draft_passes = NO_ROWS, None
        self._layers.rest()
