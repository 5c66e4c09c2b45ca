"""Session history. A session is named in the query or the body, as its id may hold slashes."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from capability_runtime.server import permissions
from capability_runtime.server.access import Access, Caller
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
    most = limit if caller.is_operator else sys.maxsize
    hits = await caller.runtime.sessions.search(text, limit=most, owner=caller.scope)
    return Json([asdict(hit) for hit in caller.view.session_hits(hits)[:limit]])


@router.get("/session", response_model=Session)
async def get_session(caller: Caller, id: str, at: str | None = None) -> Json:
    return _whole(caller, await caller.runtime.sessions.get(id, at=at, owner=caller.scope))


@router.post("/session/append")
async def append_to_session(caller: Caller, body: NewMessage) -> str:
    """Gives the new entry's id."""
    permissions.check_messages(caller, [body.message])
    return await caller.runtime.sessions.append(body.id, body.message, owner=caller.owner)


@router.post("/session/branch", response_model=Session)
async def branch_session(caller: Caller, body: Branch) -> Json:
    if body.edit is not None:
        session = await caller.runtime.sessions.get(body.id, at=body.entry, owner=caller.scope)
        edited = (entry for entry in session.entries if entry.get("id") == session.leaf)
        roles = [entry["message"]["role"] for entry in edited if entry["type"] == "message"]
        permissions.check_messages(caller, [{"role": role} for role in roles])
    return _whole(caller, await caller.runtime.sessions.branch(**dict(body), owner=caller.scope))


@router.delete("/session")
async def delete_session(caller: Caller, id: str) -> str:
    """Gives the whole id of the session that is gone."""
    return await caller.runtime.sessions.delete(id, owner=caller.scope)


def _whole(caller: Access, session: Session) -> Json:
    session = caller.view.session(session)
    return Json({**session.to_dict(), "conversation": session.conversation})
