"""Tells a file's format by its first bytes, whatever it is called."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING
from zipfile import BadZipFile, ZipFile

from moescope_collector.errors import UserError
from moescope_collector.files.arrays.named import COUNTS, IDS, from_arrays, plan_from
from moescope_collector.files.checks import MAX_BYTES, Array, check_expansion
from moescope_collector.files.dump import Dump
from moescope_collector.files.formats import sglang
from moescope_collector.files.formats.json_file import json_arrays
from moescope_collector.files.formats.numpy_file import npy_arrays, npz_arrays
from moescope_collector.files.formats.torch_file import TorchFile
from moescope_schema.limits import as_label

if TYPE_CHECKING:
    from moescope_collector.files.trace import Trace

MAX_PLAN_BYTES = 2**24
SPREADSHEET = "it is a spreadsheet. Save it as CSV."
PACKED = "it is compressed. Unpack it first."
OTHER_FORMATS = {
    b"\x80": "it is a pickle, which moescope never runs. Use torch.save's default format, or .npz.",
    b"\xd0\xcf\x11\xe0": SPREADSHEET,
    b"\x1f\x8b": PACKED,
    b"\x28\xb5\x2f\xfd": PACKED,
    b"\xfd7zXZ": PACKED,
    b"BZh9": PACKED,
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`.",
}
# Not a title such as [Routing]. With a comment above it, JSON is still told where it is wrong.
JSON_START = re.compile(rb'\A(?:\{|\[[\0\s]*(?:[]["{\d-]|\Z))|"(?:%b)"\s*:' % "|".join(COUNTS + IDS).encode())
NPY_START = b"\x93NUMPY"
NOT_TEXT = b"\x00\xef\xbb\xbf\xfe\xff \t\r\n"  # byte-order marks, the zeros of UTF-16, and space


def read_file(path: Path, experts: int | None = None) -> "Dump | Trace":
    """Checks all of it. `path` may be a folder of SGLang's dumps, one for each rank."""
    with _explained(path):
        if path.is_dir():
            content: Dump | Trace = sglang.from_records(_rank_dumps(path), experts)
        else:
            size = path.stat().st_size
            if not path.is_file():
                raise UserError("it is not a regular file. Save it to one first.")
            with path.open("rb") as file:
                content = _read(file, size, experts)
        return replace(content, file_name=as_label(path.stem or path.resolve().name))


def read_plan(path: Path) -> Array:
    """A placement in SGLang's JSON or vLLM's .npz, or a bare array. The planner checks its numbers."""
    with _explained(path):
        with path.open("rb") as source:  # which may be a pipe
            content = source.read(MAX_PLAN_BYTES + 1)
        if (size := len(content)) > MAX_PLAN_BYTES:
            raise UserError(f"it is too large for a plan. The limit is {MAX_PLAN_BYTES >> 20} MiB.")
        if not content.strip(NOT_TEXT):
            raise UserError("it is empty.")
        file = io.BytesIO(content)
        if content.startswith(b"PK"):
            return plan_from(npz_arrays(_archive(file, size)))
        return plan_from(npy_arrays(file) if content.startswith(NPY_START) else json_arrays(file, size))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{as_label(path)}: {error}") from None
    except (BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError, UnicodeDecodeError):
        raise UserError(f"{as_label(path)}: the archive is cut short or damaged.") from None
    except OSError as error:
        raise UserError(f"Cannot read {as_label(path)}: {error.strerror or error}.") from None


def _read(file: IO[bytes], size: int, experts: int | None) -> "Dump | Trace":
    if size > MAX_BYTES:
        raise UserError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}. Split it.")
    head = file.read(4096)
    file.seek(0)
    if head.startswith(b"PK") and head[2:4] in (b"\x03\x04", b"\x05\x06"):
        with _archive(file, size) as archive:
            if torch_file := _as_torch(archive):
                return sglang.from_torch(torch_file, experts)
            if not any(name.endswith(".npy") for name in archive.namelist()):
                is_sheet = {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
                raise UserError(
                    SPREADSHEET if is_sheet else "it is a zip archive with no arrays. Unpack it first."
                )
            return from_arrays(npz_arrays(archive), experts)
    if head.startswith(NPY_START):
        return from_arrays(npy_arrays(file), experts)
    for magic, cause in OTHER_FORMATS.items():
        if head.startswith(magic):
            raise UserError(cause)
    if not (text := head.lstrip(NOT_TEXT)) and size == len(head):
        raise UserError("it is empty.")
    if JSON_START.search(text):
        return from_arrays(json_arrays(file, size), experts)
    # Arrow takes a tenth of a second to import, and only tables need it.
    from moescope_collector.files.formats.csv_file import csv_columns
    from moescope_collector.files.formats.parquet_file import parquet_columns
    from moescope_collector.files.rows.columns import from_columns

    table = parquet_columns(file, size) if head.startswith(b"PAR1") else csv_columns(file)
    return from_columns(table, experts, os.fstat(file.fileno()).st_mtime)


def _archive(file: IO[bytes], size: int) -> ZipFile:
    archive = ZipFile(file)
    # zipfile reads no more of a member than the size that it declares.
    check_expansion(sum(member.file_size for member in archive.infolist()), size)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UserError("the archive is encrypted.")
    return archive


def _as_torch(archive: ZipFile) -> TorchFile | None:
    name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
    return None if name is None else TorchFile(archive, name)


def _rank_dumps(folder: Path) -> Iterator[TorchFile]:
    if not (paths := sorted(folder.glob("*.pt"))):
        raise UserError("it is a folder, with no .pt dumps in it. Give a file.")
    for path in paths:
        with path.open("rb") as file, _archive(file, path.stat().st_size) as archive:
            if not ((dump := _as_torch(archive)) and sglang.has_records(dump)):
                raise UserError(
                    f"{as_label(path.name)} is not one rank's per_pass or per_token dump. Give a file."
                )
            yield dump
