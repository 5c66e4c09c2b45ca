"""The run that draws a skill from one agent call."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

import anyio

from capability_runtime.errors import ConflictError
from capability_runtime.execution.context import Context
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import SkillAdded, SkillDropped
from capability_runtime.services.skills.learning import proposals
from capability_runtime.services.skills.learning.consulting import NoReply, consult, own_run
from capability_runtime.services.skills.skills import Skills
from capability_runtime.services.skills.storage.names import free_name
from capability_runtime.specs.skills import Skill, SkillRecord
from capability_runtime.specs.values import JsonObject

MAX_AT_ONCE = 16
"""The calls of a long loop all become due when their run ends."""


class Extractor:
    def __init__(self, skills: Skills) -> None:
        self._skills, self._config = skills, skills.config
        self._reset_locks()
        after_fork(self._reset_locks)

    def _reset_locks(self) -> None:
        self._asking = anyio.CapacityLimiter(MAX_AT_ONCE)

    async def learn_skill(
        self,
        source: str,
        path: str,
        messages: list[str],
        context: ExecutionContext,
        session: str | None = None,
        model: str | None = None,
        models: tuple[str, ...] = (),
        publish: bool = False,
    ) -> JsonObject:
        """Looks for a method worth keeping in an agent's call. Only the runtime starts this."""
        own = own_run(context)
        event: SkillAdded | SkillDropped
        try:
            # Without its entry, a key of `models` would be sent to the default endpoint as a name.
            if not own.run.pinned.models.keys() >= set(models):
                raise NoReply("model_error: the run's `models` are not loaded in this process")
            skill = await self._propose(own, messages, self._config.model or model)
        except (NoReply, proposals.Dropped) as why:
            event = SkillDropped(own.path, str(why), source)
        else:
            origin = {"run": source, "path": path} | ({"session": session} if session else {})
            event = await self._keep(own, skill, origin, publish)
        own.run.journal.add(event)
        return {"added": isinstance(event, SkillAdded), **event.data}

    async def _propose(self, context: Context, messages: list[str], model: str | None) -> Skill:
        asked = (proposals.INSTRUCTIONS, proposals.question(messages))
        async with self._asking:
            reply = await consult(context, model, *asked, self._config.timeout_s)
        return await asyncio.to_thread(proposals.proposal, reply, self._config.min_confidence)

    async def _keep(
        self, context: Context, skill: Skill, origin: dict[str, str], publish: bool
    ) -> SkillAdded | SkillDropped:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        skill = replace(
            skill,
            status="published" if await self._is_approved(context, publish) else "draft",
            metadata={**origin, **skill.metadata, "created": created},
        )
        kept, source = await self._add_or_find(skill, context.owner), origin["run"]
        if origin.items() <= kept.metadata.items():  # now, or just before a crash
            return SkillAdded(context.path, kept.name, kept.title, kept.status, source)
        evidence = SkillRecord("evidence", source, "success", time.time())
        await self._skills.store.record(context.owner, kept.name, evidence)
        return SkillDropped(context.path, "duplicate", source, kept.name)

    async def _is_approved(self, context: Context, publish: bool) -> bool:
        """A host's function has the last word, even over the agent's `learn: publish`."""
        if isinstance(rule := self._config.auto_approve, bool):
            return rule or publish
        try:
            return bool(await context.run.env.call_user_code(rule, context.owner))
        except Exception as error:  # the host's code
            context.run.warn("auto_approve.failed", context.path, error)
            return False

    async def _add_or_find(self, skill: Skill, owner: str | None) -> Skill:
        view = await self._skills.catalog.view(owner)
        shared = [it for it in view if it.owner != owner or not view.is_stored(it)]
        taken, outcome = {it.name for it in shared}, skill

        def decide(own: Mapping[str, Skill]) -> Skill | None:
            nonlocal outcome
            known = [*own.values(), *shared]
            twin = proposals.duplicate_of(skill, known, self._config.min_similarity)
            outcome = twin or replace(skill, name=free_name(skill.title, taken | own.keys()))
            return None if twin else outcome

        while True:
            try:
                return await self._skills.store.change(owner, decide) or outcome
            except ConflictError:  # a folder of that name holds something else
                if outcome.name in taken:
                    raise
                taken.add(outcome.name)
