"""One HTTP request to a receiver, and what its answer means."""

import asyncio
import base64
import logging
import math
import os
import re
import ssl
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from importlib.metadata import version
from typing import Literal
from urllib.parse import unquote

import httpx

from moescope_schema.addresses import is_loopback

TIMEOUT_S = 15  # for the whole exchange, however slowly the answer trickles
CONNECT_TIMEOUT_S = 5
MAX_RETRY_AFTER_S = 3600
READ_BYTES, SHOWN_CHARACTERS = 2048, 200
HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": f"moescope/{version('moescope')}",
}
WORD = re.compile(r"[A-Za-z0-9]+")
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)

logging.getLogger("httpx").setLevel(logging.WARNING)  # below that, it logs each URL

# "unanswered" is tried again like "retry", but the request may have arrived.
Verdict = Literal["accepted", "retry", "unanswered", "refused"]


@dataclass(frozen=True, repr=False)
class Request:
    url: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)
    success: Container[int] = range(200, 300)
    secrets: tuple[str, ...] = ()  # besides the URL and the headers


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    text: str  # one line, without secrets
    status: int | None = None
    retry_after_s: float = 0


def post(request: Request) -> Answer:
    try:
        response, body = asyncio.run(_exchange(request))
    except (TimeoutError, httpx.ReadTimeout, httpx.WriteTimeout):
        return Answer("unanswered", f"No answer within {TIMEOUT_S:g} s")
    except NEVER_SENT as error:
        return Answer("retry", f"Cannot connect: {_scrubbed(_cause(error), request)}")
    except httpx.HTTPError as error:
        return Answer("unanswered", f"No proper answer: {_scrubbed(_cause(error), request)}")
    except (httpx.InvalidURL, UnicodeError):
        return Answer("refused", "The address is not valid")
    except (ImportError, OSError, ValueError) as error:  # its text may quote a proxy's password
        return Answer("retry", f"Cannot use the proxy variables or SSL_CERT_FILE ({type(error).__name__})")
    status = response.status_code
    text = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if 300 <= status < 400:
        return Answer("refused", f"{text}: redirects are not followed, so give the final address", status)
    if said := _scrubbed(body.decode(errors="replace"), request):
        text += f": {said}"
    if status in request.success:
        return Answer("accepted", text, status)
    if status in (408, 429) or status >= 500:
        return Answer("retry", text, status, _retry_after_s(response.headers.get("retry-after", "")))
    return Answer("refused", f"{text} (not this service's success code)" if status < 300 else text, status)


async def _exchange(request: Request) -> tuple[httpx.Response, bytes]:
    url = httpx.URL(request.url)
    client = httpx.AsyncClient(
        headers=HEADERS,
        timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_S),
        trust_env=not is_loopback(url.host),  # a proxy cannot reach our loopback
        verify=_certificates() if url.scheme == "https" else False,  # they are slow to load
        follow_redirects=False,
    )
    deadline = asyncio.get_running_loop().time() + TIMEOUT_S
    async with client:
        async with asyncio.timeout_at(deadline):
            outgoing = client.build_request("POST", url, content=request.body, headers=request.headers)
            response = await client.send(outgoing, stream=True)
        body = b""
        with suppress(TimeoutError, httpx.HTTPError):  # the status has said enough
            async with asyncio.timeout_at(deadline):
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) >= READ_BYTES:
                        break
        await response.aclose()
    return response, body[:READ_BYTES]


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _cause(error: BaseException) -> str:
    """Such as "Connection refused", without the address that asyncio adds."""
    if isinstance(error, httpx.ConnectTimeout):
        return f"no answer within {CONNECT_TIMEOUT_S} s"
    while not isinstance(error, ssl.SSLError):
        under = error.exceptions[0] if isinstance(error, ExceptionGroup) else None
        if not (under := under or error.__cause__ or error.__context__):
            if isinstance(error, OSError) and error.errno:
                return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
            break
        error = under
    return str(error) or type(error).__name__


def _scrubbed(text: str, request: Request) -> str:
    """Servers quote requests back, in pieces and in many encodings, so this goes word by word."""
    url = httpx.URL(request.url)
    login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
    address = request.url.partition("://")[2]
    hidden = " ".join([address, unquote(address), login, *request.headers.values(), *request.secrets]).lower()
    parts = set(WORD.findall(hidden))

    def shown(found: re.Match[str]) -> str:
        word = found[0].lower()
        is_part = word in parts or (len(word) >= 8 and word in hidden)
        return "***" if is_part or any(len(part) >= 6 and part in word for part in parts) else found[0]

    line = " ".join("".join(c if c.isprintable() else " " for c in WORD.sub(shown, text)).split())
    return line[:SHOWN_CHARACTERS]


def _retry_after_s(header: str) -> float:
    """It is seconds, or a date."""
    try:
        wait_s = float(header)
    except ValueError:
        try:
            moment = parsedate_to_datetime(header)
            wait_s = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return 0 if math.isnan(wait_s) else min(max(0, wait_s), MAX_RETRY_AFTER_S)
