"""Writes a command's files whole, or not at all."""

import os
import secrets
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from moescope_collector.errors import UserError


def check_targets(targets: list[Path | None], keep: list[Path | None]) -> None:
    """Before the work, and so that one file is not written when the next cannot be."""
    taken = {os.path.realpath(path) for path in keep if path}
    for path in filter(None, targets):
        real = os.path.realpath(path)
        if real in taken:
            raise UserError(f"Cannot write {path}: this command also reads or writes it as something else.")
        taken.add(real)
        try:
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(path.stat().st_mode):
                    raise UserError(f"Cannot write {path}: it is a folder or a device, not a file.")
            if not Path(real).parent.is_dir():
                raise UserError(f"Cannot write {path}: its folder does not exist.")
            if not os.access(Path(real).parent, os.W_OK):
                raise UserError(f"Cannot write {path}: its folder is read-only.")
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
