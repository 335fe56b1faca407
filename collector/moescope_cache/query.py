"""Checks what a gateway asks, and gives it the digest that its keys are named by."""

import hashlib
import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from moescope_schema.limits import check_label

Embedding = Sequence[float] | NDArray[Any]
Scope = str | Mapping[str, str | int]

MAX_EMBEDDING_LENGTH = 8192
MAX_TEXT_LENGTH = 2**20
MAX_SCOPE_LENGTH = 1024
FLOAT32 = np.dtype("<f4")
ZERO = np.zeros((), FLOAT32)
NOT_NUMBERS = "embedding must be a flat list of numbers"
NOT_FINITE = "embedding holds a value that is not finite: NaN, infinity, or too large for float32"


class BadInputError(ValueError):
    """The caller's mistake. The message never quotes the text or the embedding."""


class Query(NamedTuple):
    scope: str  # as `scope_name` writes it
    digest: str
    vector: NDArray[np.float32] | None  # [length]; None for text
    length: int  # 0 for text


def checked_query(text: str | None, embedding: Embedding | None, scope: Scope) -> Query:
    if (text is None) == (embedding is None):
        raise BadInputError("give either text or an embedding" + ("" if text is None else ", not both"))
    name = scope_name(scope)
    if embedding is None:
        vector, content = None, b"\ntext\n" + _utf8(text)
    else:
        vector = _vector(embedding)
        content = b"\nembedding\n" + vector.tobytes()
    digest = hashlib.sha256(name.encode() + content).hexdigest()
    return Query(name, digest, vector, 0 if vector is None else len(vector))


def scope_name(scope: Scope) -> str:
    """`acme`, or `policy=7&tenant=acme`. With all else percent-encoded, no two scopes share a name."""
    if isinstance(scope, str):
        name = _escaped(scope)
    elif isinstance(scope, Mapping) and all(
        isinstance(key, str) and isinstance(value, str | int) and not isinstance(value, bool)
        for key, value in scope.items()
    ):
        name = "&".join([f"{_escaped(key)}={_escaped(str(scope[key]))}" for key in sorted(scope)])
    else:
        raise BadInputError("scope must be text, or a mapping of names to text or whole numbers")
    if len(name) > MAX_SCOPE_LENGTH:
        raise BadInputError(f"scope is too long: over {MAX_SCOPE_LENGTH} characters once percent-encoded")
    return name


def direction(vector: NDArray[np.float32]) -> bytes:
    """Of length 1. Redis would scale it in float32, which cannot square very large or small values."""
    precise = vector.astype(np.float64)
    return (precise / math.sqrt(precise @ precise)).astype(FLOAT32).tobytes()


def checked_name(what: str, name: str) -> str:
    try:
        check_label(what, name)
    except (TypeError, ValueError) as error:
        raise BadInputError(str(error)) from None
    if not name.strip():
        raise BadInputError(f"{what} must not be empty")
    return name


def checked_number(what: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise BadInputError(f"{what} must be a number, not a {type(value).__name__}")
    if not (low <= value <= high):  # type: ignore[operator]
        raise BadInputError(f"{what} must be from {low} to {high}, not {value!s:.40}")
    return float(value)


def _escaped(part: str) -> str:
    return _quoted(part[: MAX_SCOPE_LENGTH + 1])  # enough to be refused, and little to remember


@lru_cache(maxsize=4096)
def _quoted(part: str) -> str:
    try:
        return quote(part, safe="")
    except UnicodeError:
        raise BadInputError("scope is not valid Unicode: it holds a lone surrogate") from None


def _utf8(text: object) -> bytes:
    if not isinstance(text, str):
        raise BadInputError(f"text must be a string, not a {type(text).__name__}; pass a vector as embedding")
    if not text:
        raise BadInputError("text is empty")
    if len(text) > MAX_TEXT_LENGTH:
        raise BadInputError(f"text is too long: {len(text)} characters, and the limit is {MAX_TEXT_LENGTH}")
    try:
        return text.encode()
    except UnicodeError:
        raise BadInputError("text is not valid Unicode: it holds a lone surrogate") from None


def _vector(embedding: Embedding) -> NDArray[np.float32]:
    if not isinstance(embedding, (list, tuple, np.ndarray)):
        try:
            embedding = np.asarray(embedding)  # such as a tensor
        except (TypeError, ValueError, RuntimeError):
            raise BadInputError(NOT_NUMBERS) from None
    if isinstance(embedding, np.ndarray) and (embedding.ndim != 1 or embedding.dtype.kind not in "fiu"):
        raise BadInputError(f"{NOT_NUMBERS}, not {embedding.dtype} of shape {embedding.shape}")
    if not (length := len(embedding)):
        raise BadInputError("embedding is empty")
    if length > MAX_EMBEDDING_LENGTH:
        raise BadInputError(
            f"embedding is too long: {length} values, and the limit is {MAX_EMBEDDING_LENGTH}"
        )
    vector = _as_float32(embedding)
    sizes = np.abs(vector)
    largest = sizes.item(sizes.argmax())  # or NaN, if there is one; `max` takes several times as long
    if not largest < math.inf:
        raise BadInputError(NOT_FINITE)
    if not largest:
        raise BadInputError("embedding is all zero (as float32), so it has no direction")
    return vector + ZERO  # which makes -0 into 0, so that equal vectors have equal bytes


def _as_float32(embedding: Embedding) -> NDArray[np.float32]:
    if isinstance(embedding, np.ndarray):
        if embedding.dtype == FLOAT32:
            return embedding
        with np.errstate(over="ignore"):
            return embedding.astype(FLOAT32)
    try:  # several times as fast as NumPy, which would also take numbers written as strings
        return np.frombuffer(struct.pack(f"<{len(embedding)}f", *embedding), FLOAT32)
    except OverflowError:
        raise BadInputError(NOT_FINITE) from None
    except struct.error:
        raise BadInputError(NOT_NUMBERS) from None
