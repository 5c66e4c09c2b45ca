"""Executes runs in this process: a task for each, and one that renews leases and fetches mail."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

import anyio

from capability_runtime.errors import ConfigError, RunError, StoreError
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.pinned import PinnedSpecs
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.position import Executor, Position
from capability_runtime.execution.run import Cancelled, Run, Suspended, format_exception
from capability_runtime.journal.index import lease_lost_error
from capability_runtime.journal.state import RunState
from capability_runtime.journal.writer import Journal
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork, leave_to_parent
from capability_runtime.protocol.events import Event
from capability_runtime.protocol.store import Mail, RunInfo
from capability_runtime.scheduling.dispatcher import ActiveRun, Launch
from capability_runtime.scheduling.execute import execute_run
from capability_runtime.scheduling.factory import RunFactory
from capability_runtime.scheduling.lifetime import Lifetime
from capability_runtime.scheduling.observers import forward_events, has_observers
from capability_runtime.scheduling.quarantine import Quarantine
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import PENDING

POLL_S = 0.1
FOLLOW_S = 0.05
RECOVER_S = 0.25
TRY_AGAIN_S = 30


class LocalDispatcher:
    """Implements `Dispatcher`, whose docstrings describe the methods that they share."""

    recover_every_s = RECOVER_S
    executes_here = True

    def __init__(
        self,
        env: RuntimeEnv,
        lifetime: Lifetime,
        factory: RunFactory,
        executors: Mapping[str, Executor],
        plugins: Sequence[Plugin],
    ) -> None:
        self.runs: dict[str, ActiveRun] = {}
        self.bridges: dict[str, asyncio.Task[None]] = {}
        """For runs that were sent to workers, the tasks that bring them to the host's callbacks."""
        self.parked_deps: dict[str, Any] = {}
        self.plugins = plugins
        self._env, self._lifetime = env, lifetime
        self._factory, self._executors = factory, executors
        self._quarantine = Quarantine()
        self._heartbeat: asyncio.Task[None] | None = None
        self._expecting: dict[str, set[anyio.CancelScope]] = {}
        self._unrecoverable: set[RunInfo] = set()
        self._unrecoverable_in: object = None
        after_fork(self._forget_parent)

    def _forget_parent(self) -> None:
        leave_to_parent(self._heartbeat)
        self.runs.clear()
        self.bridges.clear()
        self._heartbeat, self._expecting = None, {}

    # Starting runs

    async def submit(self, launch: Launch, deps: Any) -> bool:
        journal, state, config = launch.journal, launch.journal.state, self._env.config
        if launch.halt:
            self._quarantine.convict()
        pinned = launch.pinned or await self._factory.restore(state)
        self._require_models(pinned, state)
        if deps is None:
            deps = self.parked_deps.get(journal.run_id)
        if deps is None and config.deps_factory:
            try:
                deps = await self._env.call_user_code(
                    config.deps_factory, state.started.owner, journal.run_id
                )
            except Exception as error:  # the host's code, whose words may not be fit for a caller
                raise ConfigError(f"deps_factory raised {type(error).__name__}") from error
        root = self.root_of(journal, pinned, deps, launch.halt)
        pinned.refuse_secrets(root.run.secrets)
        return bool(await self._start(root, launch.published_seq))

    async def wake(self, info: RunInfo, deps: Any) -> bool:
        """Return whether this process has taken the run."""
        launch = await self._factory.resume(info) if info.due else None
        return launch is not None and await self.submit(launch, deps)

    async def check(self, info: RunInfo, deps: Any) -> None:
        if not info.active:
            state = RunState(await self._env.store.read(info.run_id))
            self._require_models(await self._factory.restore(state), state)

    async def recover(self, owner: OwnerFilter) -> list[str]:
        """A run whose code is not here is left for other processes, and tried again later."""
        due, taken = await self._env.store.runs(owner=owner, due=True), []
        epoch = (self._env.registry.revision, time.monotonic() // TRY_AGAIN_S)
        if epoch != self._unrecoverable_in:
            self._unrecoverable_in, self._unrecoverable = epoch, set()
        with self._quarantine.gathering():
            for info in reversed(due):
                if info.run_id in self.runs or info in self._unrecoverable:
                    continue
                try:
                    if await self.wake(info, None):
                        taken.append(info.run_id)
                except Exception as error:  # the host's deps_factory too; the others must go on
                    self._unrecoverable.add(info)
                    log(
                        "warning",
                        "run.not_recovered",
                        run_id=info.run_id,
                        error=format_exception(error),
                    )
        return taken

    def root_of(
        self, journal: Journal, pinned: PinnedSpecs, deps: Any, halt: Exception | None
    ) -> Position:
        """Make a `Run`, and return the position at its top."""
        stand_ins = self._factory.stand_ins(pinned, journal.state)
        run = Run(self._env, self._factory.resolver, pinned, journal, stand_ins, deps)
        if halt:
            run.halt(halt)
        return Position(run, self._executors, journal.state.started.path, (), {})

    def _require_models(self, pinned: PinnedSpecs, state: RunState) -> None:
        priced = "cost" in state.decision("budget", {})
        self._factory.resolver.require_models(pinned, state.started.capability, priced=priced)

    async def _start(self, root: Position, published_seq: int) -> ActiveRun | None:
        """Take the run's lease and start its tasks. Return `None` if another process has it."""
        run = root.run
        with anyio.CancelScope(shield=True):  # or a lease could be taken that nobody uses
            if not await run.journal.acquire(self._env.config.lease_s):
                return None
        self.runs[run.id] = active = ActiveRun(run)
        self.parked_deps.pop(run.id, None)
        for scope in self._expecting.get(run.id, ()):
            scope.cancel()
        readers: list[Callable[[AsyncIterator[Event]], Awaitable[None]]] = [
            partial(plugin.watch, run, run.journal.events[:published_seq])
            for plugin in self.plugins
            if plugin.watches(run)
        ]
        if has_observers(run) and run.id not in self.bridges:
            readers.insert(0, partial(forward_events, root))
        active.watchers = [
            asyncio.create_task(_watch(read, run, published_seq)) for read in readers
        ]
        self._lifetime.spawn(
            self._run_task(active, root, is_new=not (published_seq or run.state.queued))
        )
        if self._heartbeat is None or self._heartbeat.done():
            self._heartbeat = asyncio.create_task(self._beat())
        return active

    async def _run_task(self, active: ActiveRun, root: Position, *, is_new: bool) -> None:
        run = active.run
        polling = run.config.cancel_checker and asyncio.create_task(_poll_cancel_checker(run))
        try:
            try:
                active.outcome = result = await execute_run(
                    root, self.plugins, self._quarantine, is_new=is_new
                )
                if (
                    result.status is PENDING
                    and run.deps is not None
                    and not run.config.deps_factory
                ):
                    self.parked_deps[run.id] = run.deps
            except Exception as error:  # a store's fault, which belongs to whoever awaits the run
                active.outcome = error
                run.warn("run.stopped", root.path, error)
            finally:
                if polling:
                    polling.cancel()
                if self.runs.get(run.id) is active:
                    del self.runs[run.id]
                active.stopped.set()
            for watcher in active.watchers:
                await watcher
        finally:
            try:
                await self._lifetime.release()
            finally:
                active.done.set()

    # Finding runs

    def active(self, run_id: str, owner: OwnerFilter = ANY_OWNER) -> ActiveRun | None:
        active = self.runs.get(run_id)
        return active if active and owner in (ANY_OWNER, active.run.owner) else None

    def is_under_way(self, info: RunInfo) -> bool:
        return info.active or (info.due and self.will_recover(info))

    def will_recover(self, info: RunInfo) -> bool:
        is_watched = self._lifetime.recovering.keys() & {ANY_OWNER, info.owner}
        return bool(is_watched) and info not in self._unrecoverable

    async def wait_for_callbacks(self, run_id: str) -> None:
        """An `ActiveRun`'s own result waits for them."""

    def deliver(self, mail: Mail) -> None:
        if active := self.runs.get(mail.run_id):
            active.run.receive(mail)

    @contextmanager
    def cancel_when_active(self, run_id: str) -> Iterator[None]:
        """Cancel what is within as soon as this process executes that run."""
        scopes = self._expecting.setdefault(run_id, set())
        with anyio.CancelScope() as scope:
            scopes.add(scope)
            if run_id in self.runs:
                scope.cancel()
            try:
                yield
            finally:
                scopes.remove(scope)
                if not scopes:
                    del self._expecting[run_id]

    # Stopping runs

    async def cancel(self, info: RunInfo) -> ActiveRun | None:
        """Return the run if this process has ended it."""
        await self._env.store.post(Mail(info.run_id))
        reason, active = Cancelled("cancelled"), self.runs.get(info.run_id)
        if active := active or (None if info.active else await self.end(info, reason)):
            active.run.halt(reason)
            await active.wait()
        else:
            await asyncio.sleep(FOLLOW_S)
        return active

    async def end(self, info: RunInfo, reason: Cancelled | RunError) -> ActiveRun | None:
        """End a run that nobody is executing."""
        if not (launch := await self._factory.end(info, reason)):
            return None
        return await self._start(
            self.root_of(launch.journal, PinnedSpecs(), None, reason), launch.published_seq
        )

    async def drain(self, seconds: float) -> None:
        ends = time.monotonic() + seconds
        with anyio.move_on_after(seconds / 2):
            while self.runs:
                await next(iter(self.runs.values())).stopped.wait()
        while self.runs:
            for active in self.runs.values():
                active.run.suspend(max(ends - time.monotonic(), 0))
            with anyio.move_on_after(POLL_S):
                await active.stopped.wait()

    async def suspend_all(self) -> None:
        """Suspend every run but those in the background, and wait for all of them."""
        while self._lifetime.tasks:
            for active in self.runs.values():
                if not active.in_background:
                    active.run.halt(Suspended())
            # A task that is cancelled before it begins tidies nothing up.
            await anyio.lowlevel.checkpoint()
            while self.bridges:
                self.bridges.popitem()[1].cancel()
            if self._lifetime.tasks:
                await asyncio.wait(self._lifetime.tasks, timeout=POLL_S)

    async def aclose(self) -> None:
        heartbeat, self._heartbeat = self._heartbeat, None
        if heartbeat:
            heartbeat.cancel()
            await asyncio.wait([heartbeat])

    # The heartbeat

    async def _beat(self) -> None:
        lease_s, renewed = self._env.config.lease_s, time.monotonic()
        while self.runs:
            await asyncio.sleep(min(POLL_S, lease_s / 4))
            try:
                if time.monotonic() - renewed > lease_s / 4:
                    renewed = time.monotonic()
                    await self._renew_leases(lease_s)
                for mail in await self._env.store.inbox(list(self.runs)):
                    self.deliver(mail)
            except StoreError as error:  # if it lasts, each run meets it at its next append
                log("warning", "store.unavailable", error=str(error))

    async def _renew_leases(self, lease_s: float) -> None:
        journals = (active.run.journal for active in self.runs.values())
        held = {journal.lease: journal for journal in journals if journal.lease}
        for lease in await self._env.store.renew(list(held), lease_s):
            if held[lease].lease:
                held[lease].fail(lease_lost_error(lease))


async def _poll_cancel_checker(run: Run) -> None:
    """This has a task of its own, so that a slow checker holds up no lease."""
    while True:
        await asyncio.sleep(POLL_S)
        await run.poll_cancel_checker()


async def _watch(
    read: Callable[[AsyncIterator[Event]], Awaitable[None]], run: Run, after: int
) -> None:
    try:
        async with aclosing(run.journal.watch(after)) as events:
            await read(events)
    except Exception as error:  # a plugin cannot break a run
        run.warn("service.failed", run.state.started.path, error)
