"""Where skills meet a run: they are offered, their uses are counted, and new ones are learned."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from capability_runtime.errors import ConflictError
from capability_runtime.execution.context import Context
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.run import Run
from capability_runtime.execution.service import Briefing, Service
from capability_runtime.protocol.events import Event, RunFinished
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.functions import function
from capability_runtime.services.skills.learning.audit import Auditor
from capability_runtime.services.skills.learning.consulting import is_rehearsal
from capability_runtime.services.skills.learning.extraction import Extractor
from capability_runtime.services.skills.learning.lessons import Lesson, Lessons
from capability_runtime.services.skills.offering import Offering
from capability_runtime.services.skills.skills import Skills
from capability_runtime.specs.capabilities import AgentSpec


class SkillService(Service):
    def __init__(self, skills: Skills) -> None:
        self._skills, self._offering, self._auditor = skills, Offering(skills), Auditor(skills)
        self._registry_revision, self._is_wanted = -1, False
        self.builtins: dict[str, Callable[[], Callable[..., Any]]] = {
            "load_skill": partial(function, self._offering.load_skill, read_only=True),
            "learn_skill": partial(_own_run, Extractor(skills).learn_skill),
            "audit_skill": partial(_own_run, self._auditor.audit_skill),
        }

    def connect(self, control: Control) -> None:
        self._control = control
        self._skills.judge = lambda *what: self._auditor.judge(control, *what)

    async def brief(self, agent: AgentSpec, context: Context) -> Briefing | None:
        return await self._offering.brief(agent, context) if agent.skills else None

    def watches(self, run: Run) -> bool:
        registry = run.host.registry
        if self._registry_revision != registry.revision:  # code may call any agent by its id
            self._is_wanted = _have_skills(registry.entries.capabilities.values())
            self._registry_revision = registry.revision
        is_wanted = self._is_wanted or _have_skills(run.capabilities.values())
        # A parked run is cancelled with none of its specs, and its uses still count.
        return (is_wanted or not run.capabilities) and not is_rehearsal(run)

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        lessons = Lessons(run)
        for event in past:
            lessons.apply(event)
        async for event in events:
            for lesson in lessons.apply(event):
                self._control.scheduler.in_background(lesson.run_id, self._learn(lesson), run.id)
            if isinstance(event, RunFinished):
                owner = run.ledger.started.owner
                for name in lessons.used:
                    await self._skills.count_use(name, run.id, event.status, owner=owner)

    async def _learn(self, lesson: Lesson) -> None:
        with suppress(ConflictError):  # this call was learned from when it last ended
            control, run_id = self._control, lesson.run_id
            if not await control.here.start(
                "builtin.learn_skill", lesson.input, run_id=run_id, owner=lesson.owner
            ):
                await control.wake(run_id)
            if drive := control.scheduler.drives.get(run_id):
                await drive.result()


def _own_run(code: Callable[..., Any]) -> Callable[..., Any]:
    return function(code, idempotent=True, visibility="internal")


def _have_skills(capabilities: Iterable[Capability]) -> bool:
    specs = (capability.spec for capability in capabilities)
    return any(isinstance(spec, AgentSpec) and (spec.skills or spec.learn) for spec in specs)
