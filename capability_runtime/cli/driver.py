"""Sees one run through in this process: shows it, asks its questions, and stops it on a signal."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeAlias

import anyio

from capability_runtime import CapabilityResult, CapabilityStatus, Event, RuntimeFrameworkError
from capability_runtime.cli import keyboard
from capability_runtime.cli.asking import Asker
from capability_runtime.cli.display.outcome import conclude
from capability_runtime.cli.display.views import view_for
from capability_runtime.cli.invocation import Exit, Invocation
from capability_runtime.cli.lookup import stored
from capability_runtime.cli.process import on_stop_signals

Leg: TypeAlias = Callable[[], Awaitable[CapabilityResult]]
"""Drives the run, or follows it, until it ends or parks."""

_POLL_S = 0.25


class Driver:
    def __init__(self, cli: Invocation, **config: Any) -> None:
        self._cli, self.view = cli, view_for(cli.streams)
        if keyboard.is_ours() and cli.streams.err.isatty():
            asker = Asker(cli.streams, self.view, lambda: self.runtime)
            config |= {"approval_provider": asker.ask, "human_io": asker.ask}
        self.runtime = cli.runtime(**config)
        self._scope = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()
        self._is_stopping = False
        self._seq = 0

    async def drive(self, begin: Callable[[], Awaitable[tuple[str, Leg]]]) -> Exit:
        """`begin` gives the run's id and its first leg. A signal does not cut it short."""
        cli, result = self._cli, None
        with on_stop_signals(self._stop), self.view.shown():
            async with self.runtime:  # leaving this suspends the run
                run_id, leg = await begin()
                cli.run_id = run_id
                with self._scope:
                    result = await self._see_through(run_id, leg)
            await self._catch_up(run_id)
            is_interrupted = result is None
            result = result or await self.runtime.result(run_id)
        return await conclude(cli, self.runtime, result, self.view.progress, is_interrupted)

    async def _see_through(self, run_id: str, leg: Leg) -> CapabilityResult:
        while True:
            watcher = asyncio.create_task(self._watch(run_id))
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
            await self._catch_up(run_id)
            leg = await self._wait_out(run_id, min(wait.due_at or 0 for wait in result.waits))

    async def _wait_out(self, run_id: str, due_at: float) -> Leg:
        """The run stays parked meanwhile, so another process may cancel it or take it on."""
        self.view.sleeping(due_at)
        while info := await stored(self._cli, self.runtime, run_id):
            if info.status not in (CapabilityStatus.PENDING, CapabilityStatus.RUNNING):
                return partial(self.runtime.result, run_id)
            if info.due or info.last_seq > self._seq or time.time() >= due_at:
                break
            await asyncio.sleep(min(_POLL_S, due_at - time.time()))
        return partial(self.runtime.resume, run_id)

    async def _watch(self, run_id: str) -> None:
        with suppress(RuntimeFrameworkError):  # the leg meets the same fault, and reports it
            handle = await self.runtime.attach(run_id)
            while True:  # events end at once while a resume has yet to take the run up
                async with aclosing(handle.events(self._seq)) as events:
                    async for event in events:
                        self._see(event)
                await asyncio.sleep(0.01)

    async def _catch_up(self, run_id: str) -> None:
        info = await stored(self._cli, self.runtime, run_id)
        if info and self._seq < info.last_seq:
            async with aclosing((await self.runtime.attach(run_id)).events(self._seq)) as events:
                async for event in events:
                    self._see(event)
                    if self._seq >= info.last_seq:
                        break

    def _see(self, event: Event) -> None:
        self._seq = event.seq or self._seq
        self.view.see(event)

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = self.view.is_stopping = True
            self._loop.call_soon_threadsafe(self._scope.cancel)
            return
        # The journal is safe at any moment, so this is no worse than a crash.
        cli, err = self._cli, self._cli.streams.err
        self.view.abandon()
        if cli.run_id:
            err.write(f"Stopped at once. To go on:\n  {cli.command('resume', cli.run_id)}\n")
        if cli.as_json:
            cli.streams.emit_json({"error": "interrupted", "problems": [], "run_id": cli.run_id})
        os._exit(Exit.INTERRUPTED)
