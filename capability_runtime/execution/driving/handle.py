"""A host's grip on one run."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Protocol

import anyio

from capability_runtime.errors import ConfigError, LeaseLostError, NotFoundError, StoreError
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.run import Cancelled
from capability_runtime.protocol.events import LEVELS, Event, Level
from capability_runtime.specs.owners import OwnerFilter
from capability_runtime.specs.results import CANCELLED, SUCCESS, CapabilityResult


class RunHandle:
    """Dropping a handle, or leaving its events, does nothing to the run."""

    def __init__(
        self,
        control: Control,
        run_id: str,
        owner: OwnerFilter,
        *,
        take_over: bool,
        deps: Any = None,
    ) -> None:
        self.run_id, self._owner = run_id, owner
        self._control, self._drive = control, control.drive_of(run_id) if take_over else None
        self._take_over, self._deps = take_over, deps

    def __repr__(self) -> str:
        return f"RunHandle({self.run_id!r})"

    async def events(
        self, after: int = 0, level: Level = "raw", *, through_waits: bool = False
    ) -> AsyncGenerator[Event]:
        """Events whose `seq` is above `after`, until the run ends or, by default, parks."""
        check_watching(after, level)
        wanted = LEVELS[level]
        async with (
            self._control.scheduler.in_use(),
            aclosing(
                self._control.watch(self.run_id, self._owner, after, through_waits=through_waits)
            ) as events,
        ):
            async for event in events:
                if event.level in wanted:
                    yield event.copy()

    async def result(self) -> CapabilityResult:
        """Waits until the run ends, parks, or is left by a runtime that closes (`running`)."""
        result = await self._result()
        await self._control.scheduler.settle(self.run_id)
        return result

    async def _result(self) -> CapabilityResult:
        result = None
        if drive := self._drive:
            is_current = not drive.over.is_set()
            with suppress(LeaseLostError):
                result = await drive.result()
            if result and (is_current or result.status in (SUCCESS, CANCELLED)):
                return result
        # The run may have been resumed since this handle's own part of it.
        take_over = self._take_over and result is None
        try:
            async with self._control.scheduler.in_use():
                return await self._control.follow(
                    self.run_id, self._owner, take_over=take_over, deps=self._deps
                )
        except NotFoundError:  # it has been deleted, or dropped from memory
            if result is None:
                raise
            return result

    async def cancel(self) -> CapabilityResult:
        """Returns the result once the run has ended."""
        if drive := self._control.driven_here(self.run_id, self._owner):
            drive.run.halt(Cancelled("cancelled"))
            await drive.wait()
            if isinstance(drive.outcome, CapabilityResult) and drive.outcome.status is CANCELLED:
                return drive.outcome
        async with self._control.scheduler.in_use():
            return await self._control.cancel(self.run_id, self._owner)


def check_watching(after: int, level: Level = "raw") -> None:
    if level not in LEVELS or not isinstance(after, int) or after < 0:
        raise ConfigError("`level` is lite, ui or raw, and `after` is a seq or 0")


class _Handle(Protocol):
    def events(self, after: int = 0, level: Level = "raw") -> AsyncGenerator[Event]: ...

    async def result(self) -> CapabilityResult: ...

    async def cancel(self) -> CapabilityResult: ...


async def tied_to(run: _Handle, level: Level) -> AsyncGenerator[Event | CapabilityResult]:
    """The run's events, and then its result. Leaving early cancels the run."""
    has_left = True
    try:
        async with aclosing(run.events(level=level)) as events:
            async for event in events:
                yield event
        result, has_left = await run.result(), False
    except StoreError:
        has_left = False  # the run has stopped, and must stay resumable
        raise
    finally:
        if has_left:
            with anyio.CancelScope(shield=True):
                await run.cancel()
    yield result
