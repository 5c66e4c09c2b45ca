"""Takes up runs that could move: those found in the store, and those that a scheduler names."""

import time
from contextlib import suppress

from capability_runtime.errors import LeaseLostError, RunError, StoreError
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.driving.launcher import Revision
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.run import format_exception
from capability_runtime.log import log
from capability_runtime.protocol.events import RunWaiting
from capability_runtime.protocol.store import RunInfo
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import PENDING

TRY_AGAIN_S = 30
RECOVER_S = 0.25
SWEEP_S = 5.0
"""With a scheduler, due runs are mostly just queued, and only one that was lost needs finding."""


class Recovery:
    """Callers hold `scheduler.in_use()` around each method."""

    def __init__(self, host: RuntimeEnv, control: Control) -> None:
        self.every_s = min(SWEEP_S, host.config.lease_s) if control.dispatcher else RECOVER_S
        self._env, self._control, self._store = host, control, host.store
        self.owners: set[OwnerFilter] = set()
        """Those whose runs are being recovered all the time."""
        control.will_recover = self._will_recover
        self._drives = control.scheduler.drives
        self._unrecoverable: set[RunInfo] = set()
        self._failed_in: object = None

    async def recover(self, owner: OwnerFilter) -> list[str]:
        """One whose code is not here is left for others."""
        due = reversed(await self._store.runs(owner=owner, due=True))
        if dispatcher := self._control.dispatcher:
            return await dispatcher.sweep(due)
        taken = []
        epoch = (self._env.registry.revision, time.monotonic() // TRY_AGAIN_S)
        if epoch != self._failed_in:
            self._failed_in, self._unrecoverable = epoch, set()
        with self._env.quarantine.gathering():
            for info in due:
                if info.run_id in self._drives or info in self._unrecoverable:
                    continue
                try:
                    if await self._control.here.resume(info, None, Revision()):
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

    async def advance(self, run_id: str, *, give_up: bool) -> float | None:
        if (info := await self._store.get(run_id)) and info.due and run_id not in self._drives:
            await self._take(info, give_up)
        if drive := self._drives.get(run_id):
            with suppress(LeaseLostError):
                await drive.result()
            if drive.run.state.last.type == "run.finished":
                return None
        if not (info := await self._store.get(run_id)):
            return None
        if info.active or info.due:  # whoever drives it may die without a word
            return 0 if info.due else min(self._env.config.lease_s / 4, SWEEP_S)
        last = await self._store.read(run_id, info.last_seq - 1) if info.status is PENDING else []
        match last:
            case [RunWaiting(due_at=due_at)]:
                return None if due_at is None else max(due_at - time.time(), 0)
        return 0 if last else None

    def _will_recover(self, info: RunInfo) -> bool:
        return bool(self.owners & {ANY_OWNER, info.owner}) and info not in self._unrecoverable

    async def _take(self, info: RunInfo, give_up: bool) -> None:
        try:
            await self._control.here.wake(info, None)
        except Exception as error:  # the host's deps_factory too
            if not give_up or isinstance(error, StoreError):
                raise
            why = self._control.here.admit(f"no worker could take it up: {error}", "error")
            await self._control.here.end(info, RunError(why))
