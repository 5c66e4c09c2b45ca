"""Sees one run through in this process: shows it, asks its questions, and stops it on a signal."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, NoReturn

import anyio

from capability_runtime import Event
from capability_runtime.cli import keyboard
from capability_runtime.cli.asking import Asker
from capability_runtime.cli.display.lessons import LEARNING, Lessons
from capability_runtime.cli.display.outcome import conclude
from capability_runtime.cli.display.views import View, view_for
from capability_runtime.cli.following import Follower, Leg
from capability_runtime.cli.invocation import Exit, Invocation
from capability_runtime.cli.process import on_stop_signals


def has_a_person(cli: Invocation) -> bool:
    return keyboard.is_ours() and cli.streams.err.isatty()


class Driver:
    def __init__(self, cli: Invocation, **config: Any) -> None:
        self._cli, self.view = cli, view_for(cli.streams)
        if has_a_person(cli):
            asker = Asker(cli.streams, self.view, lambda: self.runtime)
            config |= {"approval_provider": asker.ask, "human_io": asker.ask}
        self._lessons = Lessons()
        self.runtime = cli.runtime(on_event=self._hear, **config)
        self._status: Exit | None = None
        self._scope = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()

    async def drive(self, begin: Callable[[], Awaitable[tuple[str, Leg]]]) -> Exit:
        """`begin` gives the run's id and its first leg. A signal does not cut it short."""
        cli = self._cli
        with on_stop_signals(self._stop):
            async with AsyncExitStack() as opened:
                with self.view.shown():
                    await opened.enter_async_context(self.runtime)
                    run_id, leg = await begin()
                    cli.run_id, follower = run_id, Follower(cli, self.runtime, self.view, run_id)
                    result = None
                    with self._scope:
                        result = await follower.see_through(leg)
                    if is_interrupted := result is None:
                        await opened.aclose()  # which suspends the run
                    await follower.catch_up()
                    result = result or await self.runtime.result(run_id)
                status = await conclude(
                    cli, self.runtime, result, self.view.progress, is_interrupted
                )
                self._status = status
                if self._lessons.under_way:
                    cli.streams.say(LEARNING, "dim")
        for line in self._lessons.take():
            cli.streams.say(line)
        return status

    def _hear(self, event: Event) -> None:
        was_learning = bool(self._lessons.under_way)
        self._lessons.hear(event)
        if self._status is not None and self._lessons.under_way and not was_learning:
            self._cli.streams.say(LEARNING, "dim")

    def _stop(self) -> None:
        if self._status is not None:  # only the learning is cut short, and `recover` takes it up
            os._exit(self._status)
        if self.view.is_stopping:
            stop_at_once(self._cli, self.view)
        self.view.is_stopping = True
        self._loop.call_soon_threadsafe(self._scope.cancel)


def stop_at_once(cli: Invocation, view: View) -> NoReturn:
    """The journal is safe at any moment, so this is no worse than a crash."""
    view.abandon()
    if cli.run_id:
        cli.streams.err.write(
            f"Stopped at once. To go on:\n  {cli.command('resume', cli.run_id)}\n"
        )
    if cli.as_json:
        cli.streams.emit_json({"error": "interrupted", "problems": [], "run_id": cli.run_id})
    os._exit(Exit.INTERRUPTED)
