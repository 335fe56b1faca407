"""What the OpenAPI document says of tokens and errors."""

from typing import Any

from fastapi import Depends
from fastapi.security import HTTPBearer
from pydantic import BaseModel


def _bearer(name: str, description: str) -> Any:
    """It only describes the token. `Access` does the checking."""
    return Depends(HTTPBearer(scheme_name=name, description=description, auto_error=False))


OWNER_TOKEN = _bearer("owner", "The owner's token. On loopback, only SQL needs it.")
INGEST_TOKEN = _bearer("ingest", "It can only send. On loopback, it is not needed.")


class Error(BaseModel):
    detail: str


def errors(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": Error.model_json_schema()}}
    return {status: {"description": text, "content": content} for status, text in descriptions.items()}
