"""Removes what is kept: one run, old runs, or all that belongs to an owner."""

from capability_runtime.execution.driving.control import Control
from capability_runtime.protocol.store import RunInfo, Store
from capability_runtime.specs.owners import OwnerFilter


class Retention:
    """Callers hold `scheduler.in_use()` around each method."""

    def __init__(self, control: Control, store: Store) -> None:
        self._control, self._store = control, store

    async def delete(self, run: RunInfo) -> None:
        await self._control.delete(run)

    async def prune(self, before: float, owner: OwnerFilter) -> list[str]:
        return await self._control.prune(before, owner)

    async def erase(self, owner: str | None) -> None:
        for run in await self._store.runs(owner=owner):
            await self._control.cancel(run.run_id)
            await self.delete(await self._control.find(run.run_id))
