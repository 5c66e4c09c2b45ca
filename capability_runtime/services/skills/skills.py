"""What a host or a person can do with skills: `runtime.skills`."""

import builtins
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import cast

from capability_runtime.errors import ConfigError, ConflictError, NotFoundError, Problem, suggest
from capability_runtime.log import log
from capability_runtime.protocol.skills import RuntimeSkillStore, SkillStore
from capability_runtime.services.skills.catalog import Catalog, View
from capability_runtime.services.skills.standing import (
    SkillStats,
    SkillVerdict,
    failures_in_a_row,
    stats_of,
)
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.skills import Skill, SkillRecord, SkillsConfig, SkillStatus


class Skills:
    """Where `owner` is given, the skills of other owners are not found, and shared ones are
    read-only. `None` means no owner. If it is left out, everyone's are found."""

    def __init__(
        self,
        store: SkillStore,
        config: SkillsConfig,
        in_memory: Sequence[Skill] = (),
        root: Path | None = None,
    ) -> None:
        if not isinstance(config, SkillsConfig):
            raise ConfigError("skills_config must be a SkillsConfig")
        self.store, self.config = store, config
        self.catalog = Catalog(store, in_memory, root)
        self.judge: Callable[[Skill, str | None, str | None], Awaitable[SkillVerdict]] | None = None
        for folder in config.folders:
            if not Path(folder).expanduser().is_dir():
                raise ConfigError(f"skills_config: there is no folder {folder}")
            self.add_folder(folder)

    def add_folder(self, path: str | PathLike[str]) -> None:
        """One skill's folder, or a folder of them. All owners see these; nothing writes there."""
        self.catalog.add_folder(path)

    # Reading

    async def list(
        self, *, owner: OwnerFilter = ANY_OWNER, status: SkillStatus | None = None
    ) -> builtins.list[Skill]:
        if status not in (None, "published", "draft"):
            raise ConfigError("status must be published or draft")
        found = (skill for skill in await self._view(owner) if status in (None, skill.status))
        return sorted(found, key=lambda skill: (skill.name, skill.owner or ""))

    async def problems(self, *, owner: OwnerFilter = ANY_OWNER) -> builtins.list[Problem]:
        """Why each skipped file was skipped."""
        listings = (await self._view(owner)).listings.values()
        return list(dict.fromkeys(problem for it in listings for problem in it.problems))

    async def get(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        view = await self._view(owner)
        return _only(view.named(name), name, view)

    async def search(
        self, text: str, *, owner: OwnerFilter = ANY_OWNER, limit: int | None = 10
    ) -> builtins.list[Skill]:
        """The best first, drafts too."""
        return await self.catalog.rank(await self._view(owner), text, limit, for_run=False)

    async def match(self, text: str, *, owner: str | None = None) -> builtins.list[Skill]:
        """What `skills: auto` offers for this prompt, in a run of that owner or of none."""
        view = await self.catalog.view(owner)
        return await self.catalog.rank(view, text, self.config.matches, for_run=True)

    async def records(
        self, skill: str | Skill, *, owner: OwnerFilter = ANY_OWNER
    ) -> builtins.list[SkillRecord]:
        """Its uses, evidence, audits and last change of status, the oldest first."""
        skill = skill if isinstance(skill, Skill) else await self.get(skill, owner=owner)
        users = await self._users(skill) if owner is ANY_OWNER else [owner]
        found = [it for user in users for it in await self.store.records(user, skill.name)]
        return sorted(found, key=lambda record: record.at)

    async def stats(self, skill: str | Skill, *, owner: OwnerFilter = ANY_OWNER) -> SkillStats:
        return stats_of(await self.records(skill, owner=owner))

    # Changing

    async def add(self, skill: Skill, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        """Stores a new skill, as `owner`'s or else as its own `owner` says."""

        def unless_taken(known: Mapping[str, Skill]) -> Skill:
            if skill.name in known:
                raise ConflictError(f"there is a skill '{skill.name}' already; edit or delete it")
            return replace(skill, folder=None)

        return (
            await self.store.change(skill.owner if owner is ANY_OWNER else owner, unless_taken)
            or skill
        )

    async def edit(
        self,
        name: str,
        *,
        owner: OwnerFilter = ANY_OWNER,
        title: str | None = None,
        description: str | None = None,
        body: str | None = None,
        tags: Sequence[str] | None = None,
    ) -> Skill:
        """Replaces what is given. The name and the records stay."""

        def edited(old: Skill) -> Skill:
            return replace(
                old,
                title=old.title if title is None else title,
                description=old.description if description is None else description,
                body=old.body if body is None else body,
                tags=old.tags if tags is None else tags,
            )

        return await self._update(await self._stored(name, owner), edited)

    async def publish(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        """Earlier failures no longer count towards demoting it."""
        return await self._set_status(await self._stored(name, owner), "published", "")

    async def demote(self, name: str, *, owner: OwnerFilter = ANY_OWNER, reason: str = "") -> Skill:
        """Makes it a draft, which no agent is offered."""
        return await self._set_status(await self._stored(name, owner), "draft", reason)

    async def delete(self, name: str, *, owner: OwnerFilter = ANY_OWNER) -> Skill:
        """Removes its folder and its records, and returns what it was."""
        skill = await self._stored(name, owner)
        for user in await self._users(skill):
            await self.store.delete(user, name)
        return skill

    async def erase(self, owner: str | None) -> None:
        """Remove an owner's skills and records. `None` spares those that all owners share."""
        store = cast(RuntimeSkillStore, self.store)
        if owner is None:
            for skill in (await store.listing(None)).skills.values():
                if skill.source == "learned":
                    await store.delete(None, skill.name)
            await store.erase_unowned_records()
        else:
            await store.erase(owner)
        self.catalog.forget(owner)

    async def count_use(
        self, name: str, run_id: str, outcome: str, *, owner: str | None = None
    ) -> None:
        """Once for each run, whose latest outcome stands. It may demote a learned skill."""
        view = await self.catalog.view(owner)
        if not (skill := view.find(name)):
            return
        await self.store.record(owner, name, SkillRecord("use", run_id, outcome, time.time()))
        if outcome == "failed" and _can_be_demoted(skill, view):
            failures = failures_in_a_row(await self.store.records(owner, name))
            if failures >= self.config.demote_after:
                await self._set_status(skill, "draft", f"{failures} runs in a row failed")
                log("warning", "skill.demoted", name=name, run_id=run_id, failures=failures)

    async def audit(
        self,
        name: str | None = None,
        *,
        owner: OwnerFilter = ANY_OWNER,
        model: str | None = None,
        demote: bool = True,
    ) -> builtins.list[SkillVerdict]:
        """Has a model judge one skill, or else each learned one, against its runs."""
        if self.judge is None:
            raise ConfigError("an audit asks a model, so it needs a Runtime: use runtime.skills")
        view = await self._view(owner)
        learned = [skill for skill in view if skill.source == "learned"]
        verdicts = []
        for skill in learned if name is None else [_only(view.named(name), name, view)]:
            user = skill.owner if owner is ANY_OWNER else owner
            it = await self.judge(skill, user, model or self.config.model)
            record = SkillRecord("audit", it.run_id, it.verdict, time.time(), it.reason)
            await self.store.record(user, skill.name, record)
            if demote and it.verdict == "demote" and _can_be_demoted(skill, view):
                await self._set_status(skill, "draft", f"audit: {it.reason}")
                it = replace(it, demoted=True)
            verdicts.append(it)
        return verdicts

    async def _view(self, owner: OwnerFilter) -> View:
        if owner is ANY_OWNER:
            return await self.catalog.view(None, everyone=True)
        return await self.catalog.view(owner)

    async def _users(self, skill: Skill) -> builtins.list[str | None]:
        """Those whose records under this name are about this skill."""
        users = [skill.owner]
        if skill.owner is None:
            for other in await self.store.owners():
                if skill.name not in (await self.store.listing(other)).skills:
                    users.append(other)
        return users

    async def _stored(self, name: str, owner: OwnerFilter) -> Skill:
        view = await self._view(owner)
        found = view.named(name)
        own = [
            skill for skill in found if view.is_stored(skill) and owner in (ANY_OWNER, skill.owner)
        ]
        if own or not found:
            return _only(own, name, view)
        if view.is_stored(found[0]):
            raise ConflictError(f"skill '{name}' is shared by all owners, so none can change it")
        place = found[0].folder or "in_memory_skills"
        raise ConflictError(f"skill '{name}' is read from {place}; change it there")

    async def _update(self, skill: Skill, change: Callable[[Skill], Skill]) -> Skill:
        name = skill.name
        if new := await self.store.change(
            skill.owner, lambda known: change(known[name]) if name in known else None
        ):
            return new
        raise NotFoundError(f"there is no skill '{name}'")

    async def _set_status(self, skill: Skill, status: SkillStatus, reason: str) -> Skill:
        skill = await self._update(skill, lambda old: replace(old, status=status))
        record = SkillRecord("status", "", status, time.time(), reason)
        await self.store.record(skill.owner, skill.name, record)
        return skill


def _can_be_demoted(skill: Skill, view: View) -> bool:
    return (skill.source, skill.status) == ("learned", "published") and view.is_stored(skill)


def _only(found: list[Skill], name: str, view: View) -> Skill:
    if not found:
        raise NotFoundError(f"there is no skill '{name}'{suggest(name, {it.name for it in view})}")
    if found[0].owner is not None and len({skill.owner for skill in found}) > 1:
        raise ConflictError(f"several owners have a skill '{name}'; say whose you mean")
    return found[0]
