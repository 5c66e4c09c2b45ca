"""Starts runs and acts on them by id, whichever process executes them."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import ref

from capability_runtime.errors import (
    ConflictError,
    LeaseLostError,
    NotFoundError,
    RunError,
    RuntimeFrameworkError,
    StoreError,
)
from capability_runtime.execution.environment import RuntimeEnv, name_of
from capability_runtime.execution.run import Cancelled
from capability_runtime.execution.stragglers import Straggler
from capability_runtime.journal.reader import QUIET_S, subscribe
from capability_runtime.journal.state import RunState
from capability_runtime.protocol.events import Event, RunFinished, RunWaiting, WaitOpened
from capability_runtime.protocol.store import Mail, RunInfo
from capability_runtime.scheduling import remote
from capability_runtime.scheduling.dispatcher import Dispatcher, Launch
from capability_runtime.scheduling.factory import NO_OVERRIDES, ResumeOverrides, RunFactory
from capability_runtime.scheduling.lifetime import Lifetime
from capability_runtime.scheduling.local import LocalDispatcher
from capability_runtime.scheduling.watching import find_run, watch_run
from capability_runtime.specs.answers import accept_answer
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import CANCELLED, FAILED, PENDING, RUNNING, CapabilityResult
from capability_runtime.specs.values import canonical
from capability_runtime.views.report import result_of

_LOOK_EVERY_S = 0.02  # a busy run has new events all the time, and only its end matters


class RunManager:
    """Callers hold `lifetime.in_use()` around each method.

    `dispatcher` gets the host's runs. It is `local` itself, unless the host has workers.
    """

    def __init__(
        self,
        env: RuntimeEnv,
        lifetime: Lifetime,
        factory: RunFactory,
        local: LocalDispatcher,
        dispatcher: Dispatcher,
    ) -> None:
        self.lifetime, self.factory = lifetime, factory
        self.local, self.dispatcher = local, dispatcher
        self.streams: dict[str, ref[Any]] = {}
        """The `run_stream` of each run that has one. It is dead once its reader has left."""
        self.followups: dict[asyncio.Task[None], str] = {}
        """The tasks that await background runs, each with the id of the run that led to it."""
        self._env, self._store = env, env.store
        self._used_ids: set[str] = set()
        """The run ids that the host has chosen, if its store drops old runs by itself."""

    # Starting and resuming

    async def start(self, launch: Launch, deps: Any, *, is_named: bool) -> bool:
        """Start a new run, or return false if its id is taken. `is_named`: the host chose it."""
        run_id = launch.journal.run_id
        if run_id in self._used_ids and not await self._store.get(run_id):
            raise ConflictError(
                f"run '{run_id}' has already run, and memory no longer holds its result; "
                "set a state_dir to keep every result, or choose another id"
            )
        is_started = await self.dispatcher.submit(launch, deps)
        if is_started and is_named and not self._store.durable:
            self._used_ids.add(run_id)
        return is_started

    async def require_same(self, launch: Launch) -> None:
        """Raise `ConflictError` unless the stored run with this id is the one asked for."""
        run_id = launch.journal.run_id
        stored = await self._store.read(run_id, 0, 3)  # up to its session
        then, now = _identity(RunState(stored)) if stored else {}, _identity(launch.journal.state)
        if other := next((what for what in now if then.get(what) != now[what]), None):
            raise ConflictError(f"run id '{run_id}' is taken by a run with another {other}")

    async def wake(self, run_id: str, deps: Any = None, owner: OwnerFilter = ANY_OWNER) -> None:
        """Get the run going, if it can move and nobody is executing it."""
        info, active = await self.find(run_id, owner), self.dispatcher.active(run_id)
        if active and info.status is PENDING and len(active.run.journal.events) <= info.last_seq:
            await active.stopped.wait()  # it has parked, and is only tidying up
        if not self.dispatcher.active(run_id):
            await self.dispatcher.wake(info, deps)

    async def resume(self, info: RunInfo, deps: Any, overrides: ResumeOverrides) -> None:
        if info.status is CANCELLED:
            raise ConflictError(f"run {info.run_id} was cancelled; fork it to reuse its work")
        is_revised = overrides != NO_OVERRIDES
        if (info.active or info.due) and not is_revised:
            await self.dispatcher.wake(info, deps)
        elif info.active or await self._has_work(info, overrides):
            launch = None if info.active else await self.factory.resume(info, overrides)
            if not (launch and await self.dispatcher.submit(launch, deps)) and is_revised:
                raise ConflictError(
                    f"run {info.run_id} is being driven right now; revise it once it has stopped"
                )

    async def _has_work(self, info: RunInfo, overrides: ResumeOverrides) -> bool:
        if info.due or info.status is FAILED or overrides.latest:
            return True
        if info.status is not PENDING:
            state = RunState(await self._store.read(info.run_id))
            return overrides.retry_failed and bool(state.tolerated_failures())
        soon = time.time() + self._env.config.park_after_s
        return overrides != NO_OVERRIDES or any(
            self._env.provider_for(wait) or (wait.kind == "timer" and (wait.due_at or 0) <= soon)
            for wait in await self._store.waits(run_id=info.run_id)
        )

    async def recover(self, owner: OwnerFilter) -> list[str]:
        recover = partial(self.dispatcher.recover, owner)
        taken = await recover()
        self.lifetime.keep_recovering(owner, self.dispatcher.recover_every_s, recover)
        return taken

    async def advance(self, run_id: str, *, give_up: bool) -> float | None:
        """Execute a run here for a scheduler. See `Runtime.advance`."""
        if (info := await self._store.get(run_id)) and info.due and run_id not in self.local.runs:
            try:
                await self.local.wake(info, None)
            except Exception as error:  # the host's deps_factory too
                if not give_up or isinstance(error, StoreError):
                    raise
                why = self.factory.admit(f"no worker could take it up: {error}", "error")
                await self.local.end(info, RunError(why))
        if active := self.local.runs.get(run_id):
            with suppress(LeaseLostError):
                await active.result()
            if isinstance(active.run.state.last, RunFinished):
                return None
        if not (info := await self._store.get(run_id)):
            return None
        if info.active or info.due:  # whoever executes it may die without a word
            return 0 if info.due else min(self._env.config.lease_s / 4, remote.SWEEP_S)
        last = await self._store.read(run_id, info.last_seq - 1) if info.status is PENDING else []
        match last:
            case [RunWaiting(due_at=due_at)]:
                return None if due_at is None else max(due_at - time.time(), 0)
        return 0 if last else None

    # Following

    async def find(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
        return await find_run(self._store, run_id, owner)

    def watch(
        self, run_id: str, owner: OwnerFilter, after: int, *, through_waits: bool
    ) -> AsyncGenerator[Event]:
        return watch_run(
            self._store,
            self.local,
            self.dispatcher,
            run_id,
            owner,
            after,
            through_waits=through_waits,
        )

    async def follow(
        self, run_id: str, owner: OwnerFilter, *, take_over: bool, deps: Any = None
    ) -> CapabilityResult:
        """Return the result once nobody is executing the run, or is about to."""
        take_over = take_over and self.dispatcher.executes_here
        async with subscribe(self._store, run_id) as feed:
            while True:
                if take_over:
                    await self.wake(run_id, deps, owner)
                if active := self.dispatcher.active(run_id, owner):
                    with suppress(LeaseLostError):
                        return await active.result()
                await self.dispatcher.wait_for_callbacks(run_id)
                info = await self.find(run_id, owner)
                if not (self.dispatcher.is_under_way(info) or (take_over and info.due)):
                    events = await self._store.read(run_id)
                    if len(events) == info.last_seq and events[0].ts == info.created_at:
                        return result_of(events)
                began = time.monotonic()
                await feed.wait(QUIET_S)
                await asyncio.sleep(began + _LOOK_EVERY_S - time.monotonic())

    async def wait_for_followups(self, run_id: str) -> None:
        """Outside `async with`, a run's end is also the closing, and waits for what that would."""
        tasks = [task for task, source in self.followups.items() if source == run_id]
        if tasks and not self.lifetime.entered:
            await asyncio.wait(tasks)

    async def result(self, run_id: str, owner: OwnerFilter) -> CapabilityResult:
        """Return how the run stands now. A wait whose answer is in the inbox is not open."""
        await self.find(run_id, owner)
        result = result_of(await self._store.read(run_id))
        unanswered = {wait.id for wait in await self._store.waits(run_id=run_id)}
        result.waits = [wait for wait in result.waits if wait.id in unanswered]
        return result

    # Answering

    async def answer(
        self, info: RunInfo, wait_id: str, value: object, by: str | None, *, resume: bool, deps: Any
    ) -> None:
        wait = next(iter(await self._store.waits(run_id=info.run_id, id=str(wait_id))), None)
        if wait and (wait.kind == "timer" or not wait.is_due):
            admitted = accept_answer(wait.to_wait(), self.factory.admit(value, "answer"))
            mail = Mail(info.run_id, wait_id, admitted, self.factory.admit(by and str(by), "by"))
            mail = await self._denial_by_rule(wait) or mail
            if resume:
                await self.dispatcher.check(info, deps)
            if await self._store.post(mail):
                return self.local.deliver(mail)
        raise await self._why_not_open(info.run_id, wait_id)

    async def _denial_by_rule(self, wait: WaitOpened) -> Mail | None:
        """No answer overrides a ready-made rule, which whoever executes the run may not have."""
        rule = self._env.approval_rule
        if wait.kind == "approval" and rule and self._env.has_ready_made_rule:
            with suppress(Exception):  # a rule that fails leaves the call to a person
                if await self._env.call_user_code(rule, wait.to_wait()) is False:
                    return Mail(wait.run_id, wait.id, False, name_of(rule))
        return None

    async def settle_doubt(self, straggler: Straggler) -> None:
        """Answer the doubt about a call whose thread has ended. An open runtime then goes on."""
        run_id = straggler.intent.run_id
        for wait in await self._store.waits(run_id=run_id):
            if (mail := straggler.answer_to(wait)) and await self._store.post(mail):
                self.local.deliver(mail)
                if self.lifetime.entered:
                    await self.wake(run_id)

    async def _why_not_open(self, run_id: str, wait_id: str) -> RuntimeFrameworkError:
        events = await self._store.read(run_id)
        wait = next((e for e in events if isinstance(e, WaitOpened) and e.id == wait_id), None)
        state = RunState(events)
        if wait is None:
            known = [f"{other.id} at {other.path}" for other in state.open_waits.values()]
            hint = f"; it has {', '.join(known)}" if 0 < len(known) <= 5 else ""
            return NotFoundError(f"run {run_id} has no wait '{wait_id}'{hint}")
        answer = state.answers.get(wait_id)
        if answer.expired if answer else wait.is_due:
            return ConflictError(f"wait {wait_id} has expired")
        if answer or wait_id in state.open_waits:
            by = f" by {answer.by}" if answer and answer.by else ""
            return ConflictError(f"wait {wait_id} has already been answered{by}")
        return ConflictError(f"wait {wait_id} is closed: the run no longer needs its answer")

    # Ending

    async def cancel(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """Return once the run has ended, in whichever way came first."""
        while (info := await self.find(run_id, owner)).status in (RUNNING, PENDING):
            await self.dispatcher.cancel(info)
        return result_of(await self._store.read(run_id))

    async def delete(self, info: RunInfo) -> bool:
        """Return false if the run is being executed, or has moved on since `info` was read."""
        if is_deleted := await self._store.delete(info):
            self.local.parked_deps.pop(info.run_id, None)
            self._used_ids.discard(info.run_id)
        return is_deleted

    async def stop_runs(self) -> None:
        # A stream that was left with `break` is only closed a few turns of the loop later.
        for run_id, stream in self.streams.items():
            if stream() is None and (active := self.local.active(run_id)):
                active.run.halt(Cancelled("cancelled"))
        await self.local.suspend_all()


def _identity(state: RunState) -> dict[str, object]:
    """Return what a run must share with the one that it joins."""
    started, settings = state.started, state.settings
    return {
        # As one, so that the message tells nobody which of them another owner's run has.
        "capability, input or owner": canonical(started.data),
        "session": state.decision("session"),
        "mode (real, mock or dry run)": (settings["mode"] == "mock", settings["dry_run"]),
    }
