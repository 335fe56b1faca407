"""Who may do what.

On loopback, sending and viewing are open. On any other address each needs a token. Raw SQL always needs
the owner's, since it can keep ClickHouse busy.
"""

import base64
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from moescope_collector.api.openapi import OWNER_SCHEME, errors
from moescope_schema.addresses import is_loopback

ASK_BROWSER = 'Basic realm="moescope"'


@dataclass(frozen=True)
class Access:
    owner_token: str = field(repr=False)
    ingest_token: str = field(repr=False)
    on_loopback: bool

    def check_sender(self, headers: Mapping[str, str]) -> None:
        if not (self._is_local(headers) or _offers(headers, self.ingest_token, self.owner_token)):
            raise _refusal("the ingest token", "ingest-token", "MOESCOPE_INGEST_TOKEN", "Bearer")

    def is_viewer(self, headers: Mapping[str, str]) -> bool:
        return self._is_local(headers) or _offers(headers, self.owner_token)

    def for_viewers(self) -> dict[str, Any]:
        """The options of a route or router that shows stored data, or anything else of the collector's."""
        return _OwnerToken(self.is_viewer, ASK_BROWSER).options()

    def for_owner(self) -> dict[str, Any]:
        """As `for_viewers`, for what needs the token even on loopback, and is not for browsers."""
        return _OwnerToken(
            lambda headers: _offers(headers, self.owner_token, as_password=False), "Bearer"
        ).options()

    def _is_local(self, headers: Mapping[str, str]) -> bool:
        """The Host header tells a local client from a web page whose name was pointed at loopback."""
        return self.on_loopback and _names_loopback(headers.get("host", ""))


class _OwnerToken(HTTPBearer):
    """One dependency both checks the token and describes it, since each costs every request time."""

    def __init__(self, is_allowed: Callable[[Mapping[str, str]], bool], challenge: str) -> None:
        super().__init__(**OWNER_SCHEME)
        self._is_allowed, self._challenge = is_allowed, challenge

    async def __call__(self, request: HTTPConnection) -> None:
        if not self._is_allowed(request.headers):
            raise _refusal("the owner's token", "token", "MOESCOPE_TOKEN", self._challenge)

    def options(self) -> dict[str, Any]:
        return {"dependencies": [Depends(self)], "responses": errors({401: "No valid token"})}


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False


def _offers(headers: Mapping[str, str], *accepted: str, as_password: bool = True) -> bool:
    """A browser gives the token as a Basic password, and then repeats it by itself, even for other sites."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    offered = credentials.encode() if scheme.lower() == "bearer" else b""
    if as_password and scheme.lower() == "basic":
        try:
            offered = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return False
    return any(secrets.compare_digest(offered, token.encode()) for token in accepted)


def _refusal(which: str, file_name: str, variable: str, challenge: str) -> HTTPException:
    return HTTPException(
        HTTPStatus.UNAUTHORIZED,
        f"This needs a token: set MOESCOPE_TOKEN to {which}. It is in the file `{file_name}` in the "
        f"collector's data folder, unless the collector was given one by {variable} or its config file.",
        headers={"WWW-Authenticate": challenge},
    )
