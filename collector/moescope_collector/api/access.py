"""Who may do what.

On loopback, sending and viewing are open. On any other address each needs a token. Raw SQL always needs
the owner's, since ClickHouse can reach the collector's files.
"""

import base64
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from moescope_schema.addresses import is_loopback


@dataclass(frozen=True)
class Access:
    owner_token: str = field(repr=False)
    ingest_token: str = field(repr=False)
    on_loopback: bool

    def check_sender(self, headers: Mapping[str, str]) -> None:
        if not self._is_local(headers):
            _require(headers, "ingest-token", self.ingest_token, self.owner_token)

    async def may_view(self, request: Request) -> None:
        if not self._is_local(request.headers):
            _require(request.headers, "token", self.owner_token)

    async def may_run_sql(self, request: Request) -> None:
        _require(request.headers, "token", self.owner_token, from_browser=False)

    def _is_local(self, headers: Mapping[str, str]) -> bool:
        """The Host header tells a local client from a web page whose name was pointed at loopback."""
        try:
            return self.on_loopback and is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname)
        except ValueError:
            return False


def _require(headers: Mapping[str, str], file_name: str, *accepted: str, from_browser: bool = True) -> None:
    """A browser gives the token as a Basic password, and then repeats it by itself, even for other sites."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    offered = credentials.encode() if scheme.lower() == "bearer" else b""
    if from_browser and scheme.lower() == "basic":
        try:
            offered = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            offered = b""
    if not any(secrets.compare_digest(offered, token.encode()) for token in accepted):
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            f"This needs a token: set MOESCOPE_TOKEN to the content of the file `{file_name}` "
            "in the collector's data folder, or to the MOESCOPE_TOKEN that the collector was started with.",
            headers={"WWW-Authenticate": 'Basic realm="moescope"' if from_browser else "Bearer"},
        )
