"""Session history. A session is named in the query or the body, as its id may hold slashes."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from capability_runtime.server.access import Caller
from capability_runtime.server.models import Body
from capability_runtime.server.responses import Json
from capability_runtime.services.sessions import Session, SessionHit, SessionInfo

router = APIRouter(tags=["sessions"])


class NewMessage(Body):
    id: str
    message: dict[str, Any]


class Branch(Body):
    id: str
    entry: str
    edit: str | None = None
    name: str | None = None


@router.get("/sessions", response_model=list[SessionInfo])
async def list_sessions(caller: Caller) -> Json:
    return Json([asdict(it) for it in await caller.runtime.sessions.list(owner=caller.scope)])


@router.get("/session-search", response_model=list[SessionHit])
async def search_sessions(
    caller: Caller, text: str, limit: Annotated[int, Query(ge=0, lt=2**31)] = 50
) -> Json:
    hits = await caller.runtime.sessions.search(text, limit=limit, owner=caller.scope)
    return Json([asdict(it) for it in hits])


@router.get("/session", response_model=Session)
async def get_session(caller: Caller, id: str, at: str | None = None) -> Json:
    return _whole(await caller.runtime.sessions.get(id, at=at, owner=caller.scope))


@router.post("/session/append")
async def append_to_session(caller: Caller, body: NewMessage) -> str:
    """Gives the new entry's id."""
    return await caller.runtime.sessions.append(body.id, body.message, owner=caller.owner)


@router.post("/session/branch", response_model=Session)
async def branch_session(caller: Caller, body: Branch) -> Json:
    return _whole(await caller.runtime.sessions.branch(**dict(body), owner=caller.scope))


@router.delete("/session")
async def delete_session(caller: Caller, id: str) -> str:
    """Gives the whole id of the session that is gone."""
    return await caller.runtime.sessions.delete(id, owner=caller.scope)


def _whole(session: Session) -> Json:
    return Json({**session.to_dict(), "conversation": session.conversation})
