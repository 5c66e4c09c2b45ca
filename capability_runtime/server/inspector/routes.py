"""What only the inspector's page asks for. These routes may change with it."""

import asyncio
import base64
from typing import Annotated

from fastapi import APIRouter, Query

from capability_runtime import NotFoundError
from capability_runtime.server.access import Caller, RunId
from capability_runtime.server.inspector.outline import outline
from capability_runtime.server.inspector.shelf import AppShelf
from capability_runtime.server.responses import Json
from capability_runtime.services.recording.pictures import DamagedPicture, marked
from capability_runtime.specs.content import images_in
from capability_runtime.specs.values import JsonObject

router = APIRouter(prefix="/inspector", tags=["inspector"])


@router.get("/viewer")
async def inspect_viewer(caller: Caller) -> dict[str, bool]:
    """Who is looking, so that the page offers only what they may do."""
    return {"is_operator": caller.is_operator}


@router.get("/runs/{run_id}/outline", response_model=JsonObject)
async def inspect_outline(caller: Caller, shelf: AppShelf, run_id: RunId) -> Json:
    """The structure of what it runs on, and the times when nobody drove it."""
    dossier = await shelf.dossier(caller, run_id)
    capabilities = await asyncio.to_thread(outline, dossier.specs) if caller.is_operator else {}
    return Json({"capabilities": capabilities, "pauses": dossier.pauses})


@router.get("/runs/{run_id}/node", response_model=JsonObject)
async def inspect_node(caller: Caller, shelf: AppShelf, run_id: RunId, path: str) -> Json:
    return Json((await shelf.dossier(caller, run_id)).details(path))


@router.get("/runs/{run_id}/conversation", response_model=JsonObject)
async def inspect_conversation(caller: Caller, shelf: AppShelf, run_id: RunId, path: str) -> Json:
    return Json((await shelf.dossier(caller, run_id)).conversation(path))


@router.get("/runs/{run_id}/picture", response_model=JsonObject)
async def inspect_picture(
    caller: Caller, shelf: AppShelf, run_id: RunId, path: str, n: Annotated[int, Query(ge=0)] = 0
) -> Json:
    """One of the pictures in a call's output."""
    pictures = images_in((await shelf.dossier(caller, run_id)).node(path).output)
    if n >= len(pictures):
        raise NotFoundError(f"the output at '{path:.200}' has no such picture")
    return Json({"url": pictures[n]["image_url"]["url"]})


@router.get("/runs/{run_id}/aim", response_model=JsonObject)
async def inspect_aim(caller: Caller, shelf: AppShelf, run_id: RunId, path: str) -> Json:
    """The screenshot that a call of the computer was aimed at, with a crosshair on each point."""
    screen = (await shelf.dossier(caller, run_id)).screens.by_path.get(path)
    if not (screen and screen.target):
        raise NotFoundError(f"nothing at '{path:.200}' was aimed at a screenshot")
    try:
        png = await asyncio.to_thread(marked, screen.target, screen.marks)
    except DamagedPicture as fault:
        raise NotFoundError(f"the screenshot cannot be read: {fault}") from None
    return Json({"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"})
