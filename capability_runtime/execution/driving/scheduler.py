"""Drives runs in this process: a task for each, and one that minds their leases and their mail."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any

import anyio

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.execution.driving.drive import drive
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.run import Run, Suspended, format_exception
from capability_runtime.journal.index import lost
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork, leave_to_parent
from capability_runtime.specs.results import PENDING, CapabilityResult

POLL_S = 0.1


class Drive:
    """A run that is being driven here."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.outcome: CapabilityResult | BaseException | None = None
        self.watchers: list[asyncio.Task[None]] = []
        self.stopped = asyncio.Event()
        self.over = asyncio.Event()
        """Set after `stopped`, once the services too have heard all of it."""

    def wait(self) -> Awaitable[object]:
        is_watcher = asyncio.current_task() in self.watchers  # which cannot wait for itself
        return (self.stopped if is_watcher else self.over).wait()

    async def result(self) -> CapabilityResult:
        """Whoever stops waiting for this does not stop the run."""
        await self.wait()
        if isinstance(self.outcome, CapabilityResult):
            return self.outcome
        raise self.outcome or RuntimeError("the event loop was closed under the run")


class LocalScheduler:
    """Connections are opened on demand, and closed by `closers` when the last user has left."""

    def __init__(self, host: RuntimeEnv, closers: Sequence[Callable[[], Awaitable[None]]]) -> None:
        self.drives: dict[str, Drive] = {}
        self.attended: dict[str, asyncio.Task[None]] = {}
        """Runs in workers' hands, each with the task that serves it with the host's callbacks."""
        self.parked_deps: dict[str, Any] = {}
        self._env, self._closers = host, closers
        self._start_idle()
        after_fork(self._forget_parent)

    def _forget_parent(self) -> None:
        leave_to_parent(self.loop, self._tasks, self._background, self._minder)
        self.drives.clear()
        self.attended.clear()
        self._start_idle()

    def _start_idle(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.entered = 0
        """How many `async with` blocks hold the runtime open."""
        self._users = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._background: dict[asyncio.Task[None], tuple[str, str]] = {}
        self._minder: asyncio.Task[None] | None = None
        self._expecting: dict[str, set[anyio.CancelScope]] = {}

    def enter(self) -> None:
        loop = asyncio.get_running_loop()
        if self.loop not in (None, loop) and not (self.loop and self.loop.is_closed()):
            raise ConfigError(
                "this runtime is in use on another event loop; from a thread, call run_sync"
            )
        self.loop, self._users = loop, self._users + 1

    async def leave(self) -> None:
        self._users -= 1
        if self._users:
            return
        minder, self._minder = self._minder, None
        with anyio.CancelScope(shield=True):
            if minder:
                minder.cancel()
                await asyncio.wait([minder])
            for close in self._closers:
                if not self._users:  # or one has come meanwhile
                    await close()
        self.loop = self.loop if self._users else None

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        self.enter()
        try:
            yield
        finally:
            await self.leave()

    async def launch(self, run: Run, announced: int) -> Drive | None:
        """Becomes the run's owner, and tells services of all after `announced`. Or `None`."""
        with anyio.CancelScope(shield=True):  # or a lease could be taken that nobody uses
            if not await run.journal.acquire(self._env.config.lease_s):
                return None
        self.enter()
        self.drives[run.id] = started = Drive(run)
        self.parked_deps.pop(run.id, None)
        for scope in self._expecting.get(run.id, ()):
            scope.cancel()
        watching = (service for service in self._env.services if service.watches(run))
        started.watchers = [asyncio.create_task(_watch(it, run, announced)) for it in watching]
        task = asyncio.create_task(self._drive(started, is_new=not (announced or run.state.queued)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._minder is None or self._minder.done():
            self._minder = asyncio.create_task(self._mind())
        return started

    @contextmanager
    def until_driven(self, run_id: str) -> Iterator[None]:
        """Cancels what is within once that run is driven here."""
        scopes = self._expecting.setdefault(run_id, set())
        with anyio.CancelScope() as scope:
            scopes.add(scope)
            if run_id in self.drives:
                scope.cancel()
            try:
                yield
            finally:
                scopes.remove(scope)
                if not scopes:
                    del self._expecting[run_id]

    async def _drive(self, it: Drive, is_new: bool) -> None:
        run = it.run
        polling = run.config.cancel_checker and asyncio.create_task(self._poll_cancel_checker(it))
        try:
            try:
                it.outcome = result = await drive(run, is_new=is_new)
                if (
                    result.status is PENDING
                    and run.deps is not None
                    and not run.config.deps_factory
                ):
                    self.parked_deps[run.id] = run.deps
            except Exception as error:  # a store's fault, which belongs to whoever awaits the run
                it.outcome = error
                run.warn("run.stopped", run.state.started.path, error)
            finally:
                if polling:
                    polling.cancel()
                if self.drives.get(run.id) is it:
                    del self.drives[run.id]
                it.stopped.set()
            for watcher in it.watchers:
                await watcher
        finally:
            try:
                await self.leave()
            finally:
                it.over.set()

    def attend(self, run_id: str, serve: Callable[[Callable[[], object]], Awaitable[None]]) -> None:
        """`serve` is given a function with which to give up its place before it has tidied up."""

        def give_up() -> None:
            if self.attended.get(run_id) is task:
                del self.attended[run_id]

        async def hold() -> None:
            try:
                await serve(give_up)
            finally:
                give_up()
                await self.leave()

        if run_id not in self.attended:
            self.enter()
            task = self.attended[run_id] = asyncio.create_task(hold())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def until_unattended(self, run_id: str) -> None:
        while (task := self.attended.get(run_id)) and task is not asyncio.current_task():
            await asyncio.wait([task])

    def in_background(self, run_id: str, work: Coroutine[Any, Any, None], source: str) -> None:
        """`work` drives that run for a service, because of the run `source`.

        Closing waits for it, and does not suspend it.
        """

        async def hold() -> None:
            try:
                await work
            except Exception as error:  # a service cannot break its host
                log("warning", "service.failed", run_id=run_id, error=format_exception(error))
            finally:
                await self.leave()

        self.enter()
        task = asyncio.create_task(hold())
        self._background[task] = run_id, source
        task.add_done_callback(self._background.pop)

    async def settle(self, run_id: str) -> None:
        """Outside `async with`, a run's end is also the closing, and waits for what that would."""
        mine = [task for task, (_, source) in self._background.items() if source == run_id]
        if mine and not self.entered:
            await asyncio.wait(mine)

    async def drain(self, seconds: float) -> None:
        ends = time.monotonic() + seconds
        with anyio.move_on_after(seconds / 2):
            while self.drives:
                await next(iter(self.drives.values())).stopped.wait()
        while self.drives:
            for it in self.drives.values():
                it.run.suspend(max(ends - time.monotonic(), 0))
            with anyio.move_on_after(POLL_S):
                await it.stopped.wait()

    async def suspend_all(self) -> None:
        while self._tasks or self._background:
            for run_id in self.drives.keys() - {id for id, _ in self._background.values()}:
                self.drives[run_id].run.halt(Suspended())
            await asyncio.sleep(0)  # a task that is cancelled before it begins tidies nothing up
            while self.attended:
                self.attended.popitem()[1].cancel()
            if tasks := [*self._tasks, *self._background]:
                await asyncio.wait(tasks, timeout=POLL_S)

    async def _mind(self) -> None:
        lease_s = self._env.config.lease_s
        renewed = time.monotonic()
        while self.drives:
            await asyncio.sleep(min(POLL_S, lease_s / 4))
            try:
                if time.monotonic() - renewed > lease_s / 4:
                    renewed = time.monotonic()
                    await self._renew(lease_s)
                for mail in await self._env.store.inbox(list(self.drives)):
                    if it := self.drives.get(mail.run_id):
                        it.run.receive(mail)
            except StoreError as error:  # if it lasts, each run meets it at its next append
                log("warning", "store.unavailable", error=str(error))

    async def _poll_cancel_checker(self, it: Drive) -> None:
        """In a task of its own, so that a slow one holds up no lease."""
        while True:
            await asyncio.sleep(POLL_S)
            await it.run.poll_cancel_checker()

    async def _renew(self, lease_s: float) -> None:
        journals = {j.lease: j for it in self.drives.values() if (j := it.run.journal).lease}
        for lease in await self._env.store.renew([lease for lease in journals if lease], lease_s):
            if journals[lease].lease:
                journals[lease].fail(lost(lease))


async def _watch(service: Plugin, run: Run, after: int) -> None:
    try:
        async with aclosing(run.journal.watch(after)) as events:
            await service.watch(run, run.journal.events[:after], events)
    except Exception as error:  # a service cannot break a run
        run.warn("service.failed", run.state.started.path, error)
