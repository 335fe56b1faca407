"""Plans as the engines read them."""

import io
import json

import numpy as np

from moescope_collector.analysis.placement.advice import Advice
from moescope_collector.files.arrays import SGLANG_PLAN


def for_sglang(advice: Advice) -> bytes:
    """SGLang turns every key into an argument, so there must be no other. A layer to a line diffs well."""
    rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in advice.plan.tolist())
    return f'{{"{SGLANG_PLAN}": [\n{rows}\n]}}\n'.encode()


def for_vllm(advice: Advice) -> bytes:
    """vLLM looks its MoE layers up by id, so the dense ones do no harm."""
    file = io.BytesIO()
    layer_ids, gpus = np.arange(len(advice.plan)), advice.report.geometry.gpus
    np.savez(file, phys2log=advice.plan.astype(np.int64), layer_ids=layer_ids, world_size=gpus)
    return file.getvalue()
