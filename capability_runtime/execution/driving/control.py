"""Acts on stored runs by id, wherever they are being driven."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from itertools import compress
from typing import Any

from capability_runtime.errors import (
    ConflictError,
    LeaseLostError,
    NotFoundError,
    RuntimeFrameworkError,
)
from capability_runtime.execution.answers import accept_answer
from capability_runtime.execution.driving.dispatcher import Dispatcher
from capability_runtime.execution.driving.launcher import Launcher, Revision
from capability_runtime.execution.driving.scheduler import Drive, LocalScheduler
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.providers import (
    approval_rule,
    is_ready_made,
    name_of,
    provider_for,
)
from capability_runtime.execution.run import Cancelled
from capability_runtime.execution.stragglers import Straggler
from capability_runtime.journal.reader import QUIET_S, Reader, news_of
from capability_runtime.journal.state import RunState
from capability_runtime.protocol.events import Event, RunFinished, WaitOpened
from capability_runtime.protocol.store import Mail, RunInfo
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import CANCELLED, FAILED, PENDING, RUNNING, CapabilityResult
from capability_runtime.views.report import result_of

FOLLOW_S = 0.05
_PRUNED_AT_ONCE = 50
_LOOK_EVERY_S = 0.02  # a busy run has news all the time, and only its end matters


class Control:
    """Callers hold `scheduler.in_use()` around each method."""

    def __init__(self, host: RuntimeEnv, scheduler: LocalScheduler) -> None:
        workers = host.config.scheduler
        self.scheduler, self.here = scheduler, Launcher(host, scheduler)
        self.dispatcher = Dispatcher(host, scheduler, workers) if workers else None
        self.launcher = self.dispatcher or self.here
        self.will_recover: Callable[[RunInfo], bool] = lambda info: False
        self._env, self._store = host, host.store

    async def find(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
        info = await self._store.get(run_id)
        if info is None or owner not in (ANY_OWNER, info.owner):
            raise NotFoundError(f"there is no run '{run_id}'")
        return info

    def driven_here(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> Drive | None:
        drive = self.scheduler.drives.get(run_id)
        return drive if drive and owner in (ANY_OWNER, drive.run.state.started.owner) else None

    def drive_of(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> Drive | None:
        """A runtime that is also one of its own workers knows no more of a run than the others."""
        return None if self.dispatcher else self.driven_here(run_id, owner)

    def is_under_way(self, info: RunInfo) -> bool:
        return info.active or (info.due and bool(self.dispatcher or self.will_recover(info)))

    async def wake(
        self, run_id: str, deps: Any = None, owner: OwnerFilter = ANY_OWNER
    ) -> Drive | None:
        """Gets the run going if it can move and nobody drives it."""
        info, drive = await self.find(run_id, owner), self.drive_of(run_id)
        if drive and info.status is PENDING and len(drive.run.journal.events) <= info.last_seq:
            await drive.stopped.wait()  # it has parked, and is only tidying up
        if not self.drive_of(run_id):
            await self.launcher.wake(info, deps)
        return self.drive_of(run_id, owner)

    async def follow(
        self, run_id: str, owner: OwnerFilter, *, take_over: bool, deps: Any = None
    ) -> CapabilityResult:
        """The result once nobody is driving the run, or is about to."""
        take_over = take_over and not self.dispatcher
        async with news_of(self._store, run_id) as feed:
            while True:
                if take_over:
                    await self.wake(run_id, deps, owner)
                if drive := self.drive_of(run_id, owner):
                    with suppress(LeaseLostError):
                        return await drive.result()
                await self.scheduler.until_unattended(run_id)
                info = await self.find(run_id, owner)
                if not (self.is_under_way(info) or (take_over and info.due)):
                    events = await self._store.read(run_id)
                    if len(events) == info.last_seq and events[0].ts == info.created_at:
                        return result_of(events)
                began = time.monotonic()
                await feed.wait(QUIET_S)
                await asyncio.sleep(began + _LOOK_EVERY_S - time.monotonic())

    async def result(self, run_id: str, owner: OwnerFilter) -> CapabilityResult:
        """How the run stands now. A wait whose answer is in the inbox is not open."""
        await self.find(run_id, owner)
        result = result_of(await self._store.read(run_id))
        unanswered = {wait.id for wait in await self._store.waits(run_id=run_id)}
        result.waits = [wait for wait in result.waits if wait.id in unanswered]
        return result

    async def watch(
        self, run_id: str, owner: OwnerFilter, after: int, *, through_waits: bool
    ) -> AsyncGenerator[Event]:
        """From this process's memory while the run is driven here, and else from the store."""
        births: set[float] = set()

        def require_same(created_at: float) -> None:
            births.add(created_at)
            if len(births) > 1:
                raise NotFoundError(f"run '{run_id}' was deleted, and another has its id")

        while True:
            if drive := self.driven_here(run_id, owner):
                require_same(drive.run.state.started.ts)
                async with aclosing(drive.run.journal.watch(after)) as events:
                    async for event in events:
                        after = event.seq or after
                        yield event
                await drive.stopped.wait()
                if isinstance(drive.run.state.last, RunFinished):
                    return
            async with news_of(self._store, run_id) as feed:
                reader = Reader(self._store, feed, run_id, after)
                while not self.driven_here(run_id, owner):
                    info, before = await self.find(run_id, owner), reader.after
                    require_same(info.created_at)
                    async with aclosing(reader.read(info)) as events:
                        async for event in events:
                            yield event
                    if reader.after > before:
                        continue
                    is_open = info.status in (RUNNING, PENDING)
                    if not (self.is_under_way(info) or (through_waits and is_open)):
                        return
                    with self.scheduler.until_driven(run_id):
                        await feed.wait(QUIET_S)
            after = reader.after

    async def resume(self, info: RunInfo, deps: Any, revision: Revision) -> None:
        if info.status is CANCELLED:
            raise ConflictError(f"run {info.run_id} was cancelled; fork it to reuse its work")
        is_revised = revision != Revision()
        if self.dispatcher and (info.active or info.due) and not is_revised:
            await self.dispatcher.wake(info, deps)
        elif info.active or await self._has_work(info, revision):
            is_taken = not info.active and await self.launcher.resume(info, deps, revision)
            if is_revised and not is_taken:
                raise ConflictError(
                    f"run {info.run_id} is being driven right now; revise it once it has stopped"
                )

    async def _has_work(self, info: RunInfo, revision: Revision) -> bool:
        if info.due or info.status is FAILED or revision.latest:
            return True
        if info.status is not PENDING:
            state = RunState(await self._store.read(info.run_id))
            return revision.retry_failed and bool(state.tolerated_failures())
        config = self._env.config
        soon = time.time() + config.park_after_s
        return revision != Revision() or any(
            provider_for(wait, config) or (wait.kind == "timer" and (wait.due_at or 0) <= soon)
            for wait in await self._store.waits(run_id=info.run_id)
        )

    async def answer(
        self, info: RunInfo, wait_id: str, value: object, by: str | None, *, resume: bool, deps: Any
    ) -> None:
        wait = next(iter(await self._store.waits(run_id=info.run_id, id=str(wait_id))), None)
        if wait and (wait.kind == "timer" or not _has_expired(wait)):
            admitted = accept_answer(wait, self.launcher.admit(value, "answer"))
            mail = Mail(info.run_id, wait_id, admitted, self.launcher.admit(by and str(by), "by"))
            if self.dispatcher or not resume:  # whoever drives the run may lack this rule
                mail = await self._ruling_on(wait) or mail
            if resume and (self.dispatcher or not info.active):
                await self.launcher.require_code(info.run_id, deps)
            if await self._store.post(mail):
                if drive := self.scheduler.drives.get(info.run_id):
                    drive.run.receive(mail)
                return
        raise await self._why_not(info.run_id, wait_id)

    async def _ruling_on(self, wait: WaitOpened) -> Mail | None:
        """The denial of a ready-made rule, which no answer overrides."""
        rule = approval_rule(self._env.config)
        if wait.kind == "approval" and rule and is_ready_made(rule):
            with suppress(Exception):  # a rule that fails leaves the call to a person
                if await self._env.call_user_code(rule, wait.to_wait()) is False:
                    return Mail(wait.run_id, wait.id, False, name_of(rule))
        return None

    async def settle_doubt(self, straggler: Straggler) -> None:
        """Answers the doubt about a call whose thread has ended. An open runtime then goes on."""
        run_id = straggler.intent.run_id
        for wait in await self._store.waits(run_id=run_id):
            if (mail := straggler.answer_to(wait)) and await self._store.post(mail):
                if drive := self.scheduler.drives.get(run_id):
                    drive.run.receive(mail)
                if self.scheduler.entered:
                    await self.wake(run_id)

    async def _why_not(self, run_id: str, wait_id: str) -> RuntimeFrameworkError:
        events = await self._store.read(run_id)
        wait = next((e for e in events if isinstance(e, WaitOpened) and e.id == wait_id), None)
        state = RunState(events)
        if wait is None:
            known = [f"{it.id} at {it.path}" for it in state.open_waits.values()]
            hint = f"; it has {', '.join(known)}" if 0 < len(known) <= 5 else ""
            return NotFoundError(f"run {run_id} has no wait '{wait_id}'{hint}")
        answer = state.answers.get(wait_id)
        if answer.expired if answer else _has_expired(wait):
            return ConflictError(f"wait {wait_id} has expired")
        if answer or wait_id in state.open_waits:
            by = f" by {answer.by}" if answer and answer.by else ""
            return ConflictError(f"wait {wait_id} has already been answered{by}")
        return ConflictError(f"wait {wait_id} is closed: the run no longer needs its answer")

    async def cancel(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """Returns once the run has ended, in whichever way came first."""
        while True:
            info = await self.find(run_id, owner)
            if info.status not in (RUNNING, PENDING):
                return result_of(await self._store.read(run_id))
            await self._store.post(Mail(run_id))
            drive = self.scheduler.drives.get(run_id)
            reason = Cancelled("cancelled")
            if drive := drive or (None if info.active else await self.here.end(info, reason)):
                drive.run.halt(reason)
                await drive.wait()
                if self.dispatcher and any(it.due_at for it in drive.run.state.waits.values()):
                    await self.dispatcher.schedule(run_id)  # which then drops its timer
            else:
                await asyncio.sleep(FOLLOW_S)

    async def delete(self, info: RunInfo) -> None:
        if not await self._store.delete(info):
            raise ConflictError(f"run {info.run_id} is being driven right now; cancel it first")
        self.scheduler.parked_deps.pop(info.run_id, None)
        self.launcher.used_ids.discard(info.run_id)

    async def prune(self, before: float, owner: OwnerFilter) -> list[str]:
        runs = await self._store.runs(owner=owner)
        old = [it for it in runs if it.status not in (RUNNING, PENDING) and it.updated_at <= before]
        gone: list[bool] = []
        for n in range(0, len(old), _PRUNED_AT_ONCE):  # so that they share a commit
            gone += await asyncio.gather(*map(self._store.delete, old[n : n + _PRUNED_AT_ONCE]))
        pruned = [run.run_id for run in compress(old, gone)]
        self.launcher.used_ids.difference_update(pruned)
        return pruned


def _has_expired(wait: WaitOpened) -> bool:
    return wait.due_at is not None and wait.due_at <= time.time()
