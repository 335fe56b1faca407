"""From the bytes of an OTLP request to its message."""

import base64
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import islice
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

MAX_REQUEST_BYTES = 64 * 2**20  # before and after decompression
MAX_JSON_BYTES = 16 * 2**20  # it is parsed in Python, into objects many times its size
MAX_RECORDS = 2**18  # of any kind
RECORD_DEPTH = 3  # resource, scope, record
VARINT, WITH_LENGTH, FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
HEX_KEYS = ("traceId", "spanId", "parentSpanId")

Request = TypeVar("Request", bound=Message)


class RefusedError(Exception):
    """The request as a whole. Each protocol has its own way to say the status."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def too_large(cause: str) -> RefusedError:
    return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


def decompress(body: bytes, encoding: str) -> bytes:
    """Undoes gzip or deflate, and stops at the size limit."""
    try:
        if encoding == "gzip":
            plain, is_whole = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1), True
        else:
            inflater = zlib.decompressobj()
            plain, is_whole = inflater.decompress(body, MAX_REQUEST_BYTES + 1), inflater.eof
    except (zlib.error, OSError, EOFError) as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"the body cannot be decompressed: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise too_large(f"the body is over {MAX_REQUEST_BYTES} bytes once decompressed")
    if not is_whole:
        raise RefusedError(HTTPStatus.BAD_REQUEST, "the body cannot be decompressed: it is cut short")
    return plain


def from_protobuf(body: bytes, kind: type[Request]) -> Request:
    if len(body) > 2 * MAX_RECORDS:  # an empty record is 2 bytes here, and a hundred times that once parsed
        with suppress(IndexError):  # the parser says what is wrong
            if next(islice(_fields(memoryview(body), RECORD_DEPTH), 2 * MAX_RECORDS, None), None) is not None:
                raise too_large(f"a request may hold {MAX_RECORDS} records")
    try:
        return kind.FromString(body)
    except DecodeError:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"the body is not an OTLP {kind.__name__}") from None


def _fields(message: memoryview, depth: int) -> Iterator[int]:
    """Each field's number, down the path on which all three signals keep their records: 1, 2, 2."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        yield tag >> 3
        if tag & 7 not in (VARINT, WITH_LENGTH):
            at += FIXED_BYTES.get(tag & 7, 0)
            continue
        length, at = _varint(message, at)
        if tag & 7 == WITH_LENGTH:
            if depth > 1 and tag >> 3 == (1 if depth == RECORD_DEPTH else 2):
                yield from _fields(message[at : at + length], depth - 1)
            at += length


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            break
    return value, at + place + 1


def from_json(body: bytes, kind: type[Request]) -> Request:
    if len(body) > MAX_JSON_BYTES:
        raise too_large(f"a JSON body may be {MAX_JSON_BYTES} bytes; send less at a time, or protobuf")
    try:
        if not isinstance(fields := json.loads(body, object_hook=_with_base64_ids), dict):
            raise ValueError("it is not an object")
        return json_format.ParseDict(fields, kind(), ignore_unknown_fields=True)
    except Exception as error:  # protobuf lets many kinds through, even SystemError
        cause = f"the body is not an OTLP {kind.__name__} in JSON: {error!s:.300}"
        raise RefusedError(HTTPStatus.BAD_REQUEST, cause.encode(errors="replace").decode()) from None


def _with_base64_ids(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes these in hex, which protobuf would take for base64 without a word."""
    for key in HEX_KEYS:
        if isinstance(fields.get(key), str):
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    return fields
