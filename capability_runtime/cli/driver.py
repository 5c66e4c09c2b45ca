"""Runs one run from the terminal until it ends or parks."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from typing import Any, NoReturn, TypeAlias

import anyio

from capability_runtime import (
    CapabilityResult,
    CapabilityStatus,
    Event,
    NotFoundError,
    Runtime,
    RuntimeFrameworkError,
)
from capability_runtime.cli import keyboard
from capability_runtime.cli.asking import Asker
from capability_runtime.cli.display.results import conclude
from capability_runtime.cli.display.views import LEARNING, LearningMonitor, View, view_for
from capability_runtime.cli.invocation import Exit, Invocation
from capability_runtime.cli.lookup import stored
from capability_runtime.cli.process import on_stop_signals

RunAction: TypeAlias = Callable[[], Awaitable[CapabilityResult]]
"""Drives the run, or follows it, until it ends or parks."""

_POLL_S = 0.25


class Follower:
    """Feeds one run's events to a view while the run is executed, here or elsewhere."""

    def __init__(self, cli: Invocation, runtime: Runtime, view: View, run_id: str) -> None:
        self._cli, self._runtime, self._view, self._run_id = cli, runtime, view, run_id
        self._seq = 0

    async def run_to_completion(self, action: RunAction) -> CapabilityResult:
        """Run `action` and wait out any timers. Cancelling this does not stop the run."""
        while True:
            watcher = asyncio.create_task(self._watch())
            try:
                result = await action()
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
            action = await self._wait_for_timer(min(wait.due_at or 0 for wait in result.waits))

    async def catch_up(self) -> None:
        """Feed the view the stored events that it has not had yet."""
        with suppress(NotFoundError):  # it has been deleted meanwhile
            for event in await self._runtime.events(self._run_id, after=self._seq):
                self._apply(event)

    async def _wait_for_timer(self, due_at: float) -> RunAction:
        """Sleep while the run stays parked, so that another process may cancel or resume it."""
        self._view.sleeping(due_at)
        while info := await stored(self._cli, self._runtime, self._run_id):
            if info.status not in (CapabilityStatus.PENDING, CapabilityStatus.RUNNING):
                return partial(self._runtime.result, self._run_id)
            if info.due or info.last_seq > self._seq or time.time() >= due_at:
                break
            await asyncio.sleep(min(_POLL_S, due_at - time.time()))
        return partial(self._runtime.resume, self._run_id)

    async def _watch(self) -> None:
        with suppress(RuntimeFrameworkError):  # the action meets the same error, and reports it
            handle = await self._runtime.attach(self._run_id)
            while True:  # events end at once while a resume has yet to take the run up
                async with aclosing(handle.events(self._seq)) as events:
                    async for event in events:
                        self._apply(event)
                await asyncio.sleep(0.01)

    def _apply(self, event: Event) -> None:
        self._seq = event.seq or self._seq
        self._view.apply(event)


def is_interactive(cli: Invocation) -> bool:
    """Return whether someone at a terminal can answer questions."""
    return keyboard.is_ours() and cli.streams.err.isatty()


class Driver:
    """Runs one run: it shows the progress, asks the questions, and stops on a signal."""

    def __init__(self, cli: Invocation, **config: Any) -> None:
        self._cli, self.view = cli, view_for(cli.streams)
        if is_interactive(cli):
            asker = Asker(cli.streams, self.view, lambda: self.runtime)
            config |= {"approval_provider": asker.ask, "human_io": asker.ask}
        self._learning = LearningMonitor()
        self.runtime = cli.runtime(on_event=self._on_event, **config)
        self._status: Exit | None = None
        self._scope = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()

    async def drive(self, begin: Callable[[], Awaitable[tuple[str, RunAction]]]) -> Exit:
        """Run until the run stops, print the outcome, and return the exit status.

        `begin` returns the run's id and its first action. A signal does not interrupt it.
        """
        cli = self._cli
        with on_stop_signals(self._stop):
            async with AsyncExitStack() as opened:
                with self.view.shown():
                    await opened.enter_async_context(self.runtime)
                    run_id, action = await begin()
                    cli.run_id, follower = run_id, Follower(cli, self.runtime, self.view, run_id)
                    result = None
                    with self._scope:
                        result = await follower.run_to_completion(action)
                    if is_interrupted := result is None:
                        await opened.aclose()  # which suspends the run
                    await follower.catch_up()
                    result = result or await self.runtime.result(run_id)
                status = await conclude(
                    cli, self.runtime, result, self.view.progress, is_interrupted
                )
                self._status = status
                if self._learning.under_way:
                    cli.streams.say(LEARNING, "dim")
        for line in self._learning.take():
            cli.streams.say(line)
        return status

    def _on_event(self, event: Event) -> None:
        was_learning = bool(self._learning.under_way)
        self._learning.apply(event)
        if self._status is not None and self._learning.under_way and not was_learning:
            self._cli.streams.say(LEARNING, "dim")

    def _stop(self) -> None:
        if self._status is not None:  # only the learning is cut short, and `recover` takes it up
            os._exit(self._status)
        if self.view.is_stopping:
            stop_at_once(self._cli, self.view)
        self.view.is_stopping = True
        self._loop.call_soon_threadsafe(self._scope.cancel)


def stop_at_once(cli: Invocation, view: View) -> NoReturn:
    """Exit immediately. The journal is safe at any moment, so this is no worse than a crash."""
    view.abandon()
    if cli.run_id:
        cli.streams.err.write(
            f"Stopped at once. To go on:\n  {cli.command('resume', cli.run_id)}\n"
        )
    if cli.as_json:
        cli.streams.emit_json({"error": "interrupted", "problems": [], "run_id": cli.run_id})
    os._exit(Exit.INTERRUPTED)
