"""Opens `.npy` and `.npz` files. A header is checked before any memory is set aside for its array."""

import math
from functools import partial
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile, ZipInfo

from numpy.lib import format as npy

from moescope_collector.errors import UserError
from moescope_collector.files.arrays import Arrays
from moescope_collector.files.checks import Array, quoted


def npz_arrays(archive: ZipFile) -> Arrays:
    def load(member: ZipInfo) -> Array:
        with archive.open(member) as file:
            return read_npy(file, member.file_size, quoted(member.filename))

    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return Arrays({member.filename.removesuffix(".npy"): partial(load, member) for member in members})


def read_npy(file: IO[bytes], size: int, name: str) -> Array:
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise UserError(f"the header of {name} is cut short or damaged.") from None
    if dtype.hasobject:
        raise UserError(f"{name} holds pickled objects, as a ragged array does. Save it as plain numbers.")
    if min(shape, default=0) < 0 or max(shape, default=0) >= 2**40:
        raise UserError(f"the header of {name} gives an impossible shape.")
    if (needed := math.prod(shape) * dtype.itemsize) > (left := size - file.tell()):
        raise UserError(
            f"{name} is cut short: shape {list(shape)} needs {needed:,} bytes, and it has {left:,}."
        )
    file.seek(0)
    try:
        return npy.read_array(file, allow_pickle=False)
    except ValueError:
        raise UserError(f"{name} is cut short or damaged.") from None
