"""Opens `.npy` and `.npz` files."""

from functools import partial
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile

from numpy.lib.format import read_array

from moescope_collector.errors import UserError
from moescope_collector.files.arrays import UNNAMED
from moescope_collector.files.arrays.named import Arrays
from moescope_collector.files.checks import Array, quoted


def npy_arrays(file: IO[bytes]) -> Arrays:
    return Arrays({UNNAMED: partial(_read, file, UNNAMED)})


def npz_arrays(archive: ZipFile) -> Arrays:
    def load(member: str) -> Array:
        with archive.open(member) as file:
            return _read(file, quoted(member))

    members = [member for member in archive.namelist() if member.endswith(".npy")]
    return Arrays({member.removesuffix(".npy"): partial(load, member) for member in members})


def _read(file: IO[bytes], name: str) -> Array:
    """A header may claim any size, but memory is only used as values arrive."""
    try:
        return read_array(file, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError, MemoryError) as error:
        if str(error).startswith("Object arrays"):
            cause = "holds pickled objects, as a ragged array does. Save it as plain numbers"
            raise UserError(f"{name} {cause}.") from None
        raise UserError(f"{name} is cut short or damaged.") from None
