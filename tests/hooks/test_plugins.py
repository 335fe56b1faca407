"""What can be checked of the engines' plugins without an engine. tests/engines has the rest."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from moescope_hooks.adapters.vllm.batches import from_input_batch


def test_without_the_url_the_plugins_import_no_library():
    program = """
import sys
before = set(sys.modules)
from moescope_hooks.adapters import sglang, vllm
sglang.register(), vllm.register()
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    imported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert set(imported.split()) - {"__mp_main__"} == {"moescope_hooks"}


@pytest.mark.parametrize(
    ("adaptive_verification", "expected"),
    [
        (False, [(3, "decode", "a"), (1, "prefill", "b"), (2, "not traffic", ""), (5, "prefill", "c")]),
        (True, [(3, "decode", ""), (3, "decode", ""), (5, "prefill", "c")]),
    ],
)
def test_a_vllm_batch_with_drafts(adaptive_verification, expected):
    batch = SimpleNamespace(
        req_ids=["a", "b", "c"],
        query_start_loc_np=np.array([0, 3, 6, 11, 11]),  # padded to a graph's size
        is_prefilling_np=np.array([False, True, True]),
        num_draft_tokens_per_req=np.array([2, 2, 0]),
    )
    assert [rows for rows in from_input_batch(batch, adaptive_verification).by_phase() if rows[0]] == expected
