"""The built-in page's files."""

import zlib
from functools import cache
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from moescope_collector.api.gzipped import gzipped, gzipped_response
from moescope_dashboards import CONTENT_SECURITY_POLICY, INDEX, MEDIA_TYPES, page_files


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = page_files()

    @router.get("/")
    def page(request: Request) -> Response:
        return _file(request, files[INDEX])

    @router.get("/assets/{name}")
    def asset(request: Request, name: str) -> Response:
        if name == INDEX or name not in files:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return _file(request, files[name])

    return router


def _file(request: Request, path: Path) -> Response:
    """A browser asks each time whether its copy still holds, so an upgrade never mixes two versions."""
    body, tag = _compressed(path, path.stat().st_mtime_ns)
    headers = {"Cache-Control": "no-cache", "ETag": tag, "Content-Security-Policy": CONTENT_SECURITY_POLICY}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return gzipped_response(request, body, MEDIA_TYPES[path.suffix], headers)


@cache
def _compressed(path: Path, _modified_ns: int) -> tuple[bytes, str]:
    body = gzipped(path.read_bytes())
    return body, f'W/"{zlib.crc32(body):x}"'
