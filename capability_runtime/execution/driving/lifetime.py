"""What it means for a runtime to be open, and how code without an event loop reaches it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar
from weakref import WeakSet

import anyio
from anyio.from_thread import BlockingPortalProvider

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.execution.driving.recovery import Recovery
from capability_runtime.execution.driving.scheduler import LocalScheduler
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork, leave_to_parent
from capability_runtime.specs.owners import OwnerFilter

T = TypeVar("T")


class Lifetime:
    def __init__(self, scheduler: LocalScheduler, recovery: Recovery) -> None:
        self._scheduler, self._recovery = scheduler, recovery
        self._start_closed()
        after_fork(self._forget_parent)

    def _forget_parent(self) -> None:
        leave_to_parent(self._recovering)
        self._recovery.owners.clear()
        self._start_closed()

    def _start_closed(self) -> None:
        self._recovering: dict[OwnerFilter, asyncio.Task[None]] = {}
        self._closing = asyncio.Event()
        self._portal = BlockingPortalProvider()
        self._portal_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()

    def open(self) -> None:
        self._scheduler.enter()
        self._scheduler.entered += 1

    async def close(self) -> None:
        if not self._scheduler.entered:
            return  # a forked child is leaving the `async with` that its parent entered
        self._scheduler.entered -= 1
        with anyio.CancelScope(shield=True):
            try:
                if not self._scheduler.entered:
                    await self._stop()
            finally:
                await self._scheduler.leave()

    async def _stop(self) -> None:
        self._closing.set()
        self._recovery.owners.clear()
        recovering, self._recovering = list(self._recovering.values()), {}
        if recovering:
            await asyncio.wait(recovering)
        self._closing = asyncio.Event()
        # A `run_stream` that was left with `break` is closed by the loop a few turns later. It
        # must get to cancel its run before that is suspended with the rest.
        for _ in range(4 if self._scheduler.drives else 0):
            await asyncio.sleep(0)
        await self._scheduler.suspend_all()

    def keep_recovering(self, owner: OwnerFilter) -> None:
        if self._scheduler.entered and owner not in self._recovering:
            self._recovery.owners.add(owner)
            self._recovering[owner] = asyncio.create_task(self._recover(owner))

    async def _recover(self, owner: OwnerFilter) -> None:
        while True:
            with anyio.move_on_after(self._recovery.every_s):
                await self._closing.wait()
                return
            try:
                await self._recovery.recover(owner)
            except StoreError as error:
                log("warning", "store.unavailable", error=str(error))

    def call_from_thread(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """On the loop where the runtime is in use, or else on one that all such callers share."""
        require_no_loop()

        async def on_the_right_loop() -> T:
            self._portal_loops.add(asyncio.get_running_loop())
            loop = self._scheduler.loop
            if loop and loop is not asyncio.get_running_loop() and loop.is_running():
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))
            return await work()

        with self._portal as portal:
            result: T = portal.call(on_the_right_loop)
        return result

    def finish_later(
        self, loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """From a thread that has outlived its call on `loop`, which may have ended since."""

        async def logged() -> None:
            try:
                async with self._scheduler.in_use():
                    await work()
            except Exception as error:  # nobody awaits this
                log("warning", "late_result.failed", error=str(error))

        if loop.is_running() and loop not in self._portal_loops:
            asyncio.run_coroutine_threadsafe(logged(), loop)
        else:
            self.call_from_thread(logged)


def require_no_loop() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise ConfigError("run_sync would block this event loop; use `await runtime.run(...)`")
