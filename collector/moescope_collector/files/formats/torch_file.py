"""Opens what `torch.save` wrote, without torch.

The file is a zip archive of one pickle, and of the tensors' bytes. A pickle runs code only through the names
that it looks up. Here, those that describe a tensor lead to plain records, and any other ends the reading.
"""

import io
import math
import pickle
import pickletools
from collections import OrderedDict
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np

from moescope_collector.errors import UserError
from moescope_collector.files.checks import MAX_CELLS, Array, quoted

MAX_PICKLE_BYTES = 2**27
STORAGES = {
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "ShortStorage": "i2",
    "IntStorage": "i4",
    "LongStorage": "i8",
    "HalfStorage": "f2",
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "BoolStorage": "b1",
    "BFloat16Storage": "bfloat16",
}
NEWER_TYPES = {"uint16": "u2", "uint32": "u4", "uint64": "u8"}  # these have no storage class of their own


class Tensor(NamedTuple):
    """Where its values are. Sizes are in elements."""

    element: str
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class TorchFile:
    def __init__(self, archive: ZipFile, pickle_name: str) -> None:
        self._archive = archive
        self._folder = pickle_name.removesuffix("data.pkl")
        is_marked = f"{self._folder}byteorder" in archive.NameToInfo
        self._order = ">" if is_marked and archive.read(f"{self._folder}byteorder") == b"big" else "<"
        self._last: tuple[str, bytes] = ("", b"")  # tensors may be slices of one storage
        if archive.getinfo(pickle_name).file_size > MAX_PICKLE_BYTES:
            raise UserError(f"beside its tensors, it holds over {MAX_PICKLE_BYTES:,} bytes.")
        self.content = _unpickled(archive.read(pickle_name))

    def array(self, tensor: Tensor) -> Array:
        try:
            if (size := math.prod(map(float, tensor.shape))) > MAX_CELLS:
                raise UserError(f"a tensor has {size:,.0f} values, and the limit is {MAX_CELLS:,}.")
            if self._last[0] != tensor.storage:
                self._last = (tensor.storage, self._archive.read(f"{self._folder}data/{tensor.storage}"))
            dtype = np.dtype(self._order + ("u2" if tensor.element == "bfloat16" else tensor.element))
            offset, *strides = (int(step) * dtype.itemsize for step in (tensor.offset, *tensor.strides))
            if min(offset, *strides, 0) < 0 or (size and not self._last[1]):
                raise ValueError
            # NumPy checks that every element lies inside the bytes.
            array: Array = np.ndarray(tensor.shape, dtype, self._last[1], offset, strides)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise UserError("a tensor's values are missing or cut short.") from None
        return (array.astype(np.uint32) << 16).view(np.float32) if tensor.element == "bfloat16" else array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # The functions are new each time, since a pickle can set attributes on what it is given.
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: OrderedDict()
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda stored, offset, shape, strides, *_: Tensor(
                stored[0], stored[1], offset, shape, strides
            )
        if (module, name) == ("torch._utils", "_rebuild_tensor_v3"):
            return lambda stored, *rest: Tensor(rest[5], stored[1], *rest[:3])
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return "u1"
        if module == "torch" and (element := (STORAGES | NEWER_TYPES).get(name)):
            return element
        raise UserError(
            f"it needs {quoted(f'{module}.{name}')}, and moescope never runs pickled code. "
            "Save only tensors, numbers, lists and dicts."
        )

    def persistent_load(self, saved: Any) -> tuple[str, str]:
        _, element, key, *_ = saved
        if not (isinstance(element, str) and isinstance(key, str)):
            raise ValueError
        return element, key


def _unpickled(data: bytes) -> Any:
    try:
        # Python's unpickler would set aside memory for any length or memo index that the bytes claim.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(data):
                raise ValueError
        return _Unpickler(io.BytesIO(data)).load()
    except UserError:
        raise
    except Exception:  # a damaged pickle can raise nearly anything
        raise UserError("its list of contents, data.pkl, is cut short or damaged.") from None
