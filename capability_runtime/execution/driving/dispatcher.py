"""Launches runs on a scheduler's workers: first into the store, and then by id to the scheduler.

A crash between the two leaves a run that is due, which any worker's `recover` schedules.
"""

import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, TypeAlias

import anyio

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.execution.driving.launcher import Launcher
from capability_runtime.execution.driving.scheduler import LocalScheduler
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.pinned import PinnedSpecs
from capability_runtime.journal.state import RunState
from capability_runtime.journal.writer import Journal
from capability_runtime.log import log
from capability_runtime.protocol.events import RunPinned, RunQueued
from capability_runtime.protocol.scheduler import Scheduler
from capability_runtime.protocol.store import RunInfo

_Found: TypeAlias = Literal["lost", "waiting", "not ours"]

_ENOUGH_WAITING, _ASK_AGAIN_S = 3, 60
_CODE = ("workflow_engine", "output_validator", "mock_handler", "deps_factory", "computer")
"""Settings that a run would come out differently without, and that cannot be sent."""


class Dispatcher(Launcher):
    attend: Callable[[str, int], Awaitable[None]]
    """Begins to serve a run with this process's callbacks, from after that `seq`."""

    def __init__(self, host: RuntimeEnv, local: LocalScheduler, workers: Scheduler) -> None:
        super().__init__(host, local)
        self._workers = workers
        self.asleep: dict[str, tuple[int, float]] = {}
        """Runs to attend again once a timer has woken them: from after which `seq`, and when."""
        self._swept: dict[RunInfo, tuple[float, _Found]] = {}

    async def connect(self, deps: Any = None) -> None:
        if deps is not None:
            raise ConfigError("`deps` cannot cross to a worker; give the workers a deps_factory")
        await self._workers.connect()

    async def require_code(self, run_id: str, deps: Any) -> None:
        await self.connect(deps)

    async def wake(self, info: RunInfo, deps: Any) -> None:
        await self.connect(deps)
        await self.attend(info.run_id, info.last_seq)
        if info.due:
            await self.schedule(info.run_id)

    async def sweep(self, due: Iterable[RunInfo]) -> list[str]:
        """Schedules those that the scheduler has lost, given the oldest first.

        Most are only waiting their turn. So it stops after a few such, and a lost run behind them
        is found when its own turn would have come.
        """
        await self.connect()
        for run_id, (after, due_at) in list(self.asleep.items()):
            if due_at <= time.time():
                del self.asleep[run_id]
                await self.attend(run_id, after)
        lost, waiting, recently = list[str](), 0, time.monotonic() - _ASK_AGAIN_S
        self._swept = {info: it for info, it in self._swept.items() if it[0] > recently}
        for info in due:
            if info not in self._swept:
                self._swept[info] = time.monotonic(), await self._sweep_one(info)
                if self._swept[info][1] == "lost":
                    lost.append(info.run_id)
            waiting += self._swept[info][1] == "waiting"
            if waiting == _ENOUGH_WAITING:
                break
        return lost

    async def _sweep_one(self, info: RunInfo) -> _Found:
        found: _Found = "not ours"
        try:
            queue, ours = await self._queue_of(info.run_id), self._workers.queue
            if queue == ours if queue else self._env.registry.find(info.capability):
                found = "waiting"
                return "lost" if await self._workers.schedule(info.run_id, ours) else found
        except StoreError as error:  # one run's trouble must not hold up the others
            log("warning", "run.not_recovered", run_id=info.run_id, error=str(error))
        return found

    async def _queue_of(self, run_id: str) -> str | None:
        pins = await self._env.store.read(run_id, 1, 1)
        return next((it.queue for it in pins if isinstance(it, RunPinned)), None)

    async def schedule(self, run_id: str, queue: str | None = None) -> None:
        try:
            queue = queue or await self._queue_of(run_id) or self._workers.queue
            await self._workers.schedule(run_id, queue)
        except StoreError as error:  # the run is stored, and a worker will find it
            log("warning", "scheduler.unavailable", run_id=run_id, error=str(error))

    def _pin(self, path: str, program: PinnedSpecs) -> RunPinned:
        return RunPinned(path, program.specs, program.settings, self._workers.queue)

    async def _restore(self, state: RunState, *, latest: bool) -> PinnedSpecs:
        """To go on with a run's own specs takes no code here."""
        return await super()._restore(state, latest=True) if latest else PinnedSpecs()

    async def _launch(
        self,
        program: PinnedSpecs,
        journal: Journal,
        deps: Any,
        announced: int,
        halt: Exception | None = None,
    ) -> bool:
        config, path = self._env.config, journal.state.started.path
        self._programs.refuse_secrets(program)
        await self.connect(deps)
        for service in self._env.services:
            service.before_enqueue(journal)
        needs = [name for name in _CODE if getattr(config, name)]
        needs += ["workspace_root"] if callable(config.workspace_root) else []
        validation = (
            None if config.output_validation_mode == "off" else config.output_validation_mode
        )
        journal.add(RunQueued(path, announced, needs or None, config.bounds or None, validation))
        with anyio.CancelScope(shield=True):
            if not await journal.acquire(config.lease_s):
                return False
            assert journal.lease
            await self._env.store.release(journal.lease, [])
            await self.attend(journal.run_id, announced)
            await self.schedule(journal.run_id, None if announced else self._workers.queue)
        return True
