"""What the OpenAPI document cannot tell from the routes themselves."""

from typing import Any

from fastapi import Depends
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from moescope_collector.receivers.otlp import Signal

OTLP_ANSWERS = {
    200: "Stored, but for the records counted in partial_success",
    400: "Not OTLP",
    401: "No valid token",
    413: "Too large",
    415: "Another Content-Type, or a Content-Encoding other than gzip or deflate",
    503: "Not stored: send it again after Retry-After",
}
OWNER_SCHEME: dict[str, Any] = {
    "scheme_name": "owner",
    "description": "The owner's token. On loopback, only SQL needs it.",
}
INGEST_SCHEME: dict[str, Any] = {
    "scheme_name": "ingest",
    "description": "It can only send. On loopback, it is not needed.",
}


class Error(BaseModel):
    detail: str


def errors(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": Error.model_json_schema()}}
    return {status: {"description": text, "content": content} for status, text in descriptions.items()}


def otlp_operation(signal: Signal, *media_types: str) -> dict[str, Any]:
    """The options of a route that reads its own body. OTLP defines the messages, so they are only named."""

    def content(message: str) -> dict[str, Any]:
        return {"content": {media_type: {"schema": {"title": message}} for media_type in media_types}}

    request, reply = signal.request.DESCRIPTOR.full_name, signal.response().DESCRIPTOR.full_name
    return {
        "name": f"export_{signal.name}",
        "tags": ["ingest"],
        # These only describe the tokens. The route does the checking.
        "dependencies": [
            Depends(HTTPBearer(**each, auto_error=False)) for each in (INGEST_SCHEME, OWNER_SCHEME)
        ],
        "openapi_extra": {"requestBody": {"required": True, **content(request)}},
        "responses": {
            status: {"description": text, **content(reply if status == 200 else "google.rpc.Status")}
            for status, text in OTLP_ANSWERS.items()
        },
    }
