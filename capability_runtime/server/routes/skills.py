"""Skills, and their standing."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from capability_runtime import Skill
from capability_runtime.server import permissions
from capability_runtime.server.access import Access, Caller
from capability_runtime.server.models import Body
from capability_runtime.server.responses import Json
from capability_runtime.services.skills import SkillRecord, SkillStats
from capability_runtime.services.skills.standing import stats_of
from capability_runtime.specs.skills import SkillStatus
from capability_runtime.specs.values import JsonObject

router = APIRouter(tags=["skills"])


class Publication(Body):
    name: str


class Demotion(Publication):
    reason: str = ""


class SkillStanding(BaseModel):
    skill: Skill
    stats: SkillStats
    records: list[SkillRecord]


@router.get("/skills", response_model=list[Skill])
async def list_skills(
    caller: Caller,
    status: SkillStatus | None = None,
    search: Annotated[str | None, Query(description="Gives the best matches first.")] = None,
) -> Json:
    skills, owner = caller.runtime.skills, caller.scope
    found = await (
        skills.list(owner=owner)
        if search is None
        else skills.search(search, owner=owner, limit=None)
    )
    return Json([_shown(caller, skill) for skill in found if status in (None, skill.status)])


@router.get("/skill", response_model=SkillStanding)
async def get_skill(caller: Caller, name: str) -> Json:
    skill = await caller.runtime.skills.get(name, owner=caller.scope)
    records = await caller.runtime.skills.records(skill, owner=caller.scope)
    standing = {"stats": asdict(stats_of(records)), "records": list(map(asdict, records))}
    return Json({"skill": _shown(caller, skill), **standing})


@router.post("/skill/publish", response_model=Skill)
async def publish_skill(caller: Caller, body: Publication) -> Json:
    permissions.require_operator(caller, "publish a skill")
    return Json(_shown(caller, await caller.runtime.skills.publish(body.name, owner=caller.scope)))


@router.post("/skill/demote", response_model=Skill)
async def demote_skill(caller: Caller, body: Demotion) -> Json:
    skill = await caller.runtime.skills.demote(**dict(body), owner=caller.scope)
    return Json(_shown(caller, skill))


@router.delete("/skill", response_model=Skill)
async def delete_skill(caller: Caller, name: str) -> Json:
    return Json(_shown(caller, await caller.runtime.skills.delete(name, owner=caller.scope)))


def _shown(caller: Access, skill: Skill) -> JsonObject:
    return caller.view.skill(skill).to_dict()
