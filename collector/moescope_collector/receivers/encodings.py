"""From the bytes of an OTLP request to its message."""

import base64
import json
import zlib
from http import HTTPStatus
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

MAX_REQUEST_BYTES = 64 * 2**20  # before and after decompression
MAX_JSON_BYTES = 16 * 2**20  # it is parsed in Python, into objects many times its size
HEX_KEYS = ("traceId", "spanId", "parentSpanId")

Request = TypeVar("Request", bound=Message)


class RefusedError(Exception):
    """The request as a whole. Each protocol has its own way to say the status."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def too_large(cause: str) -> RefusedError:
    return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


def decompress(body: bytes) -> bytes:
    """Undoes gzip or deflate, and stops at the size limit."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32: either header
    try:
        plain = inflater.decompress(body, MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"the body cannot be decompressed: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise too_large(f"the body is over {MAX_REQUEST_BYTES} bytes once decompressed")
    if not inflater.eof or inflater.unused_data:
        raise RefusedError(HTTPStatus.BAD_REQUEST, "the body must be exactly one whole compressed stream")
    return plain


def from_protobuf(body: bytes, kind: type[Request]) -> Request:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"the body is not an OTLP {kind.__name__}") from None


def from_json(body: bytes, kind: type[Request]) -> Request:
    if len(body) > MAX_JSON_BYTES:
        raise too_large(f"a JSON body may be {MAX_JSON_BYTES} bytes; send less at a time, or protobuf")
    try:
        if not isinstance(fields := json.loads(body, object_hook=_with_base64_ids), dict):
            raise ValueError("it is not an object")
        return json_format.ParseDict(fields, kind(), ignore_unknown_fields=True)
    except (ValueError, TypeError, RecursionError, json_format.Error) as error:
        cause = f"the body is not an OTLP {kind.__name__} in JSON: {error!s:.300}"
        raise RefusedError(HTTPStatus.BAD_REQUEST, cause.encode(errors="replace").decode()) from None


def _with_base64_ids(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes these in hex, which protobuf would take for base64 without a word."""
    for key in HEX_KEYS:
        if isinstance(fields.get(key), str):
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    return fields
