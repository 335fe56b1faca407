"""The built-in page's files."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

from moescope_dashboards import CONTENT_SECURITY_POLICY, INDEX, page_files


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = page_files()

    @router.get("/")
    async def page() -> FileResponse:
        return FileResponse(files[INDEX], headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    @router.get("/assets/{name}")
    async def asset(name: str) -> FileResponse:
        if name == INDEX or name not in files:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return FileResponse(files[name])

    return router
