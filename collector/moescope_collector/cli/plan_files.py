"""Plans as the engines read them."""

import io
import json
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from moescope_collector.analysis.placement.advice import Advice
from moescope_collector.errors import UserError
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


def check_targets(targets: list[Path | None], keep: list[Path | None]) -> None:
    """Before the work, and so that one file is not written when the next cannot be."""
    taken = {os.path.realpath(path) for path in keep if path}
    for path in filter(None, targets):
        real = os.path.realpath(path)
        if real in taken:
            raise UserError(f"Cannot write {path}: this command also reads or writes it as something else.")
        taken.add(real)
        try:
            if path.exists() and not path.is_file():
                raise UserError(f"Cannot write {path}: it is a folder or a device, not a file.")
            if not Path(real).parent.is_dir():
                raise UserError(f"Cannot write {path}: its folder does not exist.")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def write_all(contents: dict[Path, bytes]) -> None:
    """An engine that starts meanwhile reads the old file or the new one, never a part."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = path.resolve()  # a link stays a link
            drafts[target] = draft = target.with_name(f".moescope-{secrets.token_hex(8)}")
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
