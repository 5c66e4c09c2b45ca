"""Feeds a view with one run's events, while a leg drives the run or follows it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import TypeAlias

import anyio

from capability_runtime import (
    CapabilityResult,
    CapabilityStatus,
    Event,
    NotFoundError,
    Runtime,
    RuntimeFrameworkError,
)
from capability_runtime.cli.display.views import View
from capability_runtime.cli.invocation import Invocation
from capability_runtime.cli.lookup import stored

Leg: TypeAlias = Callable[[], Awaitable[CapabilityResult]]
"""Drives the run, or follows it, until it ends or parks."""

_POLL_S = 0.25


class Follower:
    def __init__(self, cli: Invocation, runtime: Runtime, view: View, run_id: str) -> None:
        self._cli, self._runtime, self._view, self._run_id = cli, runtime, view, run_id
        self._seq = 0

    async def see_through(self, leg: Leg) -> CapabilityResult:
        """Timers are waited out. To cancel this does not stop the run."""
        while True:
            watcher = asyncio.create_task(self._watch())
            try:
                result = await leg()
            finally:
                watcher.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([watcher])
            if not watcher.cancelled():
                watcher.result()
            is_parked = result.status is CapabilityStatus.PENDING
            if not (is_parked and {wait.kind for wait in result.waits} == {"timer"}):
                return result
            await self.catch_up()
            leg = await self._wait_out(min(wait.due_at or 0 for wait in result.waits))

    async def catch_up(self) -> None:
        with suppress(NotFoundError):  # it has been deleted meanwhile
            for event in await self._runtime.events(self._run_id, after=self._seq):
                self._see(event)

    async def _wait_out(self, due_at: float) -> Leg:
        """The run stays parked meanwhile, so another process may cancel it or take it on."""
        self._view.sleeping(due_at)
        while info := await stored(self._cli, self._runtime, self._run_id):
            if info.status not in (CapabilityStatus.PENDING, CapabilityStatus.RUNNING):
                return partial(self._runtime.result, self._run_id)
            if info.due or info.last_seq > self._seq or time.time() >= due_at:
                break
            await asyncio.sleep(min(_POLL_S, due_at - time.time()))
        return partial(self._runtime.resume, self._run_id)

    async def _watch(self) -> None:
        with suppress(RuntimeFrameworkError):  # the leg meets the same fault, and reports it
            handle = await self._runtime.attach(self._run_id)
            while True:  # events end at once while a resume has yet to take the run up
                async with aclosing(handle.events(self._seq)) as events:
                    async for event in events:
                        self._see(event)
                await asyncio.sleep(0.01)

    def _see(self, event: Event) -> None:
        self._seq = event.seq or self._seq
        self._view.see(event)
