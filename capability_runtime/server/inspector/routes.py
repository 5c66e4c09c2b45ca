"""The inspector's page, and the routes that only that page uses and that may change with it."""

import asyncio
import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from capability_runtime import NotFoundError
from capability_runtime.server.access import Caller, RunId
from capability_runtime.server.inspector.details import RunDetails
from capability_runtime.server.inspector.outline import outline
from capability_runtime.server.responses import Json
from capability_runtime.services.recording.images import InvalidImageError, marked
from capability_runtime.specs.content import images_in
from capability_runtime.specs.values import JsonObject

pages = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


@pages.api_route("/", methods=["GET", "HEAD"])
def page(request: Request) -> Response:
    """Serve the inspector's page."""
    return static(request, "index.html")


@pages.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def static(request: Request, name: str) -> Response:
    """Serve one of the page's files. They hold no data, and so need no token."""
    if not (file := _files().get(name)):
        raise HTTPException(404, "the inspector has no such file")
    content = file.read_bytes()
    headers = {**_HEADERS, "etag": f'"{hashlib.sha256(content).hexdigest()[:20]}"'}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[file.suffix])


@cache
def _files() -> dict[str, Path]:
    """List the files by name. A request only picks from these, and never becomes part of a path."""
    found = (file for file in _FOLDER.rglob("*") if file.suffix in _TYPES)
    return {file.relative_to(_FOLDER).as_posix(): file for file in found}


router = APIRouter(prefix="/inspector", tags=["inspector"])


async def _details(request: Request, caller: Caller, run_id: RunId) -> RunDetails:
    run = await caller.runtime.info(run_id, owner=caller.scope)
    # A deleted run's id can be used again, and an end user sees less than an operator.
    details: RunDetails = request.app.state.run_details(run_id, run.created_at, caller.is_operator)
    await details.catch_up(caller, run)
    return details


Details = Annotated[RunDetails, Depends(_details)]


@router.get("/viewer")
async def inspect_viewer(caller: Caller) -> dict[str, bool]:
    """Say whether the caller is an operator, so that the page offers only what they may do."""
    return {"is_operator": caller.is_operator}


@router.get("/runs/{run_id}/outline", response_model=JsonObject)
async def inspect_outline(caller: Caller, run: Details) -> Json:
    """Return the structure of the run's specs, and the periods in which it was paused."""
    capabilities = await asyncio.to_thread(outline, run.tree.specs) if caller.is_operator else {}
    return Json({"capabilities": capabilities, "pauses": run.tree.pauses})


@router.get("/runs/{run_id}/node", response_model=JsonObject)
async def inspect_node(run: Details, path: str) -> Json:
    """Return one node of the run, with its log."""
    return Json(run.describe(path))


@router.get("/runs/{run_id}/conversation", response_model=JsonObject)
async def inspect_conversation(run: Details, path: str) -> Json:
    """Return the conversation of an agent call, or its start as far as one turn."""
    return Json(run.conversation(path))


@router.get("/runs/{run_id}/picture", response_model=JsonObject)
async def inspect_picture(run: Details, path: str, n: Annotated[int, Query(ge=0)] = 0) -> Json:
    """Return one of the images in a call's output."""
    pictures = images_in(run.node(path).output)
    if n >= len(pictures):
        raise NotFoundError(f"the output at '{path:.200}' has no such picture")
    return Json({"url": pictures[n]["image_url"]["url"]})


@router.get("/runs/{run_id}/aim", response_model=JsonObject)
async def inspect_aim(run: Details, path: str) -> Json:
    """Return the screenshot that a computer call was aimed at, with a crosshair on each point."""
    screen = run.screens.by_path.get(path)
    if not (screen and screen.target):
        raise NotFoundError(f"nothing at '{path:.200}' was aimed at a screenshot")
    try:
        png = await asyncio.to_thread(marked, screen.target, screen.marks)
    except InvalidImageError as error:
        raise NotFoundError(f"the screenshot cannot be read: {error}") from None
    return Json({"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"})
