"""When FlashInfer's TensorRT-LLM kernels, which route internally, may be asked to write out their ids."""

import os
import sys


def writes_ids() -> bool:
    """In graphs, its distribution-aware mode may route in another kernel, which ignores the buffer."""
    setting = os.environ.get("FLASHINFER_DIST_AWARE_AUTOTUNE", "").strip().lower()
    return setting in ("", "0", "false", "no", "off")


def is_tuning() -> bool:
    """The tuner reuses the buffer for larger batches, which then fail, and are left with a slower kernel."""
    module = sys.modules.get("flashinfer.autotuner")
    return module is not None and bool(module.AutoTuner.get().is_tuning_mode)
