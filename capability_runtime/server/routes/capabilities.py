"""What can be run."""

from fastapi import APIRouter

from capability_runtime import CapabilityDescriptor
from capability_runtime.server.access import Caller
from capability_runtime.server.responses import Json

router = APIRouter(tags=["capabilities"])


@router.get("/capabilities", response_model=list[CapabilityDescriptor])
async def list_capabilities(caller: Caller) -> Json:
    return Json([caller.view.capability(found).to_dict() for found in caller.capabilities()])


@router.get("/capabilities/{id}", response_model=CapabilityDescriptor)
async def describe(caller: Caller, id: str) -> Json:
    return Json(caller.view.capability(caller.capability(id)).to_dict())
