"""The store for a runtime that has no state folder."""

import asyncio
from collections import defaultdict
from dataclasses import replace

from capability_runtime.protocol.skills import SkillChange, SkillListing
from capability_runtime.services.locks import ThreadLock
from capability_runtime.services.skills.storage import markdown
from capability_runtime.specs.skills import Skill, SkillRecord

_NOTHING = SkillListing()


class MemorySkillStore:
    """A `SkillStore` that lasts as long as its process."""

    def __init__(self) -> None:
        self._listings: dict[str | None, SkillListing] = {}
        self._records = defaultdict[tuple[str | None, str], dict[object, SkillRecord]](dict)
        self._lock = ThreadLock()

    def names(self, *, shared: bool = False) -> set[str]:
        if shared:
            return self._listings.get(None, _NOTHING).authored_names()
        return {name for listing in list(self._listings.values()) for name in listing.skills}

    async def owners(self) -> list[str]:
        return sorted(owner for owner in list(self._listings) if owner is not None)

    async def listing(self, owner: str | None) -> SkillListing:
        return self._listings.get(owner, _NOTHING)

    async def change(self, owner: str | None, decide: SkillChange) -> Skill | None:
        return await asyncio.to_thread(self._change, owner, decide)

    def _change(self, owner: str | None, decide: SkillChange) -> Skill | None:
        with self._lock:
            skills = self._listings.get(owner, _NOTHING).skills
            if skill := decide(skills):
                skill = markdown.storable(replace(skill, owner=owner))
                self._listings[owner] = SkillListing({**skills, skill.name: skill})
            return skill

    async def delete(self, owner: str | None, name: str) -> bool:
        with self._lock:
            self._records.pop((owner, name), None)
            skills = dict(self._listings.get(owner, _NOTHING).skills)
            if found := skills.pop(name, None):
                self._listings[owner] = SkillListing(skills)
            return found is not None

    async def erase(self, owner: str) -> None:
        with self._lock:
            self._listings.pop(owner, None)
        self._erase_records(owner)

    async def erase_unowned_records(self) -> None:
        self._erase_records(None)

    def _erase_records(self, owner: str | None) -> None:
        for key in [key for key in list(self._records) if key[0] == owner]:
            self._records.pop(key, None)

    async def record(self, owner: str | None, name: str, record: SkillRecord) -> None:
        self._listings.setdefault(owner, _NOTHING)
        records = self._records[owner, name]
        records.pop((record.kind, record.run_id), None)
        records[record.kind, record.run_id] = record

    async def records(self, owner: str | None, name: str) -> list[SkillRecord]:
        return list(self._records.get((owner, name), {}).values())
