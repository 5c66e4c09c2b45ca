"""Serves the runs that this runtime has handed to workers with its host's own callbacks."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from capability_runtime.errors import NotFoundError, StoreError
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.driving.scheduler import POLL_S
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.providers import provider_for
from capability_runtime.execution.run import Run
from capability_runtime.protocol.events import (
    Event,
    RunWaiting,
    WaitAnswered,
    WaitOpened,
    WaitWithdrawn,
)
from capability_runtime.services.observers import tell


async def attend(host: RuntimeEnv, control: Control, run_id: str, after: int) -> None:
    """It goes on until the run has stopped, and nobody here is being asked about it."""
    config, here = host.config, control.scheduler
    callbacks = config.on_event, config.cancel_checker, config.approval_provider, config.human_io
    if not any(callbacks) or run_id in here.attended:
        return
    # One that this very runtime has been given to drive is being served already.
    if (run := await control.here.onlooker(run_id)) and run_id not in here.drives:
        here.attend(run_id, _Attendant(run, control, after).serve)


class _Attendant:
    def __init__(self, run: Run, control: Control, after: int) -> None:
        self._run, self._control, self._after = run, control, after
        self._store, self._owner = run.env.store, run.state.started.owner
        self._asking: dict[str, asyncio.Task[None]] = {}

    async def serve(self, leave: Callable[[], object]) -> None:
        polling = [asyncio.create_task(self._poll())] if self._run.config.cancel_checker else []
        try:
            async with aclosing(self._events(leave)) as events:
                await tell(self._run, events)
        except asyncio.CancelledError:  # the runtime is closing
            with suppress(StoreError):
                await tell(self._run, self._stored())
        except (StoreError, NotFoundError) as error:  # whoever awaits the run meets it too
            self._run.warn("service.failed", self._run.state.started.path, error)
        finally:
            if tasks := [*polling, *self._asking.values()]:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _events(self, leave: Callable[[], object]) -> AsyncGenerator[Event]:
        control, run_id, due_at = self._control, self._run.id, None
        assert control.dispatcher
        control.dispatcher.asleep.pop(run_id, None)
        for wait in await self._store.waits(run_id=run_id):
            self._offer(wait)
        while True:
            async with aclosing(
                control.watch(run_id, self._owner, self._after, through_waits=False)
            ) as events:
                async for event in events:
                    self._after = event.seq or self._after
                    due_at = event.due_at if isinstance(event, RunWaiting) else None
                    if isinstance(event, WaitOpened):
                        self._offer(event)
                    elif isinstance(event, WaitAnswered | WaitWithdrawn):
                        self._drop(event.id)
                    yield event
            if open := [task for task in self._asking.values() if not task.done()]:
                await asyncio.wait(open, timeout=5 * POLL_S, return_when=asyncio.FIRST_COMPLETED)
                continue
            info = await control.find(run_id)
            if info.last_seq <= self._after and not control.is_under_way(info):
                if due_at is not None and control.will_recover(info):
                    control.dispatcher.asleep[run_id] = self._after, due_at
                leave()  # at once, so that the run's next stretch gets an attendant of its own
                return

    async def _stored(self) -> AsyncGenerator[Event]:
        for event in await self._store.read(self._run.id, self._after):
            yield event

    def _offer(self, wait: WaitOpened) -> None:
        """If this very runtime has been given the run to drive, that asks."""
        is_driven_here = self._run.id in self._control.scheduler.drives
        if not is_driven_here and wait.id not in self._asking:
            self._asking[wait.id] = asyncio.create_task(self._ask(wait))

    def _drop(self, wait_id: str) -> None:
        if asking := self._asking.get(wait_id):
            asking.cancel()

    async def _ask(self, wait: WaitOpened) -> None:
        with suppress(NotFoundError, StoreError):  # the wait then stays open for someone else
            provider = provider_for(wait, self._run.config)
            # One that `remember` or a quicker person has settled is not worth asking about.
            if provider and await self._store.waits(run_id=wait.run_id, id=wait.id):
                if mail := await self._run.waits.consult(provider, wait):
                    await self._store.post(mail)
                await self._control.wake(wait.run_id)  # a provider may also have answered by itself

    async def _poll(self) -> None:
        while not await self._run.is_called_off():
            await asyncio.sleep(POLL_S)
        with suppress(NotFoundError, StoreError):
            await self._control.cancel(self._run.id, self._owner)
