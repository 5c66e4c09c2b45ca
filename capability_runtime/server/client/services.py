"""A server's sessions and skills, with the verbs that people use on them day to day."""

import builtins
from collections.abc import Mapping
from typing import Any

from capability_runtime.server.client.connection import Connection, build
from capability_runtime.services.sessions import Session, SessionHit, SessionInfo, Sessions
from capability_runtime.services.sessions.views import Format
from capability_runtime.services.skills import Skill, SkillRecord, SkillStats
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.skills import SkillStatus
from capability_runtime.specs.values import JsonObject


class RemoteSessions:
    new_id = staticmethod(Sessions.new_id)

    def __init__(self, server: Connection) -> None:
        self._server = server

    async def list(self, *, owner: OwnerFilter = ANY_OWNER) -> builtins.list[SessionInfo]:
        return [build(SessionInfo, it) for it in await self._server.get("sessions", owner=owner)]

    async def latest(self, *, owner: str | None = None) -> SessionInfo | None:
        sessions = await self.list(owner=ANY_OWNER if owner is None else owner)
        return next((session for session in sessions if session.owner == owner), None)

    async def get(
        self, id: str, *, at: str | None = None, owner: OwnerFilter = ANY_OWNER
    ) -> Session:
        return build(Session, await self._server.get("session", id=id, at=at, owner=owner))

    async def search(
        self, text: str, *, limit: int = 50, owner: OwnerFilter = ANY_OWNER
    ) -> builtins.list[SessionHit]:
        hits = await self._server.get("session-search", text=text, limit=limit, owner=owner)
        return [build(SessionHit, it) for it in hits]

    async def export(
        self, id: str, format: Format = "markdown", *, owner: OwnerFilter = ANY_OWNER
    ) -> str:
        return (await self.get(id, owner=owner)).render(format)

    async def append(self, id: str, message: Mapping[str, Any], *, owner: str | None = None) -> str:
        named = ANY_OWNER if owner is None else owner  # as for a new run
        return str(await self._server.post("session/append", named, id=id, message=message))

    async def branch(
        self,
        id: str,
        entry: str,
        *,
        edit: str | None = None,
        name: str | None = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> Session:
        how = {"id": id, "entry": entry, "edit": edit, "name": name}
        return build(Session, await self._server.post("session/branch", owner, **how))

    async def delete(self, id: str, *, owner: OwnerFilter = ANY_OWNER) -> str:
        reply = await self._server.send("DELETE", "session", {"id": id, "owner": owner})
        return str(reply.json())


class RemoteSkills:
    def __init__(self, server: Connection) -> None:
        self._server = server

    async def list(
        self, *, owner: OwnerFilter = ANY_OWNER, status: SkillStatus | None = None
    ) -> builtins.list[Skill]:
        return [_skill(it) for it in await self._server.get("skills", status=status, owner=owner)]

    async def search(
        self, text: str, *, owner: OwnerFilter = ANY_OWNER, limit: int | None = 10
    ) -> builtins.list[Skill]:
        found = await self._server.get("skills", search=text, owner=owner)
        return [_skill(it) for it in found[:limit]]

    async def get(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        return _skill((await self._standing(name, owner))["skill"])

    async def records(
        self, skill: str | Skill, *, owner: OwnerFilter = ANY_OWNER
    ) -> builtins.list[SkillRecord]:
        return [build(SkillRecord, it) for it in (await self._standing(skill, owner))["records"]]

    async def stats(self, skill: str | Skill, *, owner: OwnerFilter = ANY_OWNER) -> SkillStats:
        return build(SkillStats, (await self._standing(skill, owner))["stats"])

    async def publish(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        return _skill(await self._server.post("skill/publish", owner, name=name))

    async def demote(self, name: str, *, owner: OwnerFilter = ANY_OWNER, reason: str = "") -> Skill:
        return _skill(await self._server.post("skill/demote", owner, name=name, reason=reason))

    async def delete(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        reply = await self._server.send("DELETE", "skill", {"name": name, "owner": owner})
        return _skill(reply.json())

    async def _standing(self, skill: str | Skill, owner: OwnerFilter) -> JsonObject:
        if isinstance(skill, Skill):
            owner = (skill.owner or ANY_OWNER) if owner is ANY_OWNER else owner
            skill = skill.name
        standing: JsonObject = await self._server.get("skill", name=skill, owner=owner)
        return standing


def _skill(wire: JsonObject) -> Skill:
    return build(Skill, wire, folder=None)  # which is on another machine
