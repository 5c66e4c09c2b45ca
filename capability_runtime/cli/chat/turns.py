"""Takes a chat's turns, one run each, on a runtime that stays open between them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from rich.text import Text

from capability_runtime import CapabilityResult, CapabilityStatus, NotFoundError, Wait
from capability_runtime.cli import lookup
from capability_runtime.cli.asking import Asker
from capability_runtime.cli.chat.view import ChatView, show
from capability_runtime.cli.display import words
from capability_runtime.cli.display.lessons import Lessons
from capability_runtime.cli.display.outcome import next_steps, skipped_skills, warnings
from capability_runtime.cli.display.views import PlainView, View, can_draw
from capability_runtime.cli.driver import has_a_person, stop_at_once
from capability_runtime.cli.following import Follower, Leg
from capability_runtime.cli.invocation import Invocation
from capability_runtime.cli.process import on_ctrl_c
from capability_runtime.cli.streams import styled


class Turns:
    def __init__(self, cli: Invocation, **config: Any) -> None:
        self._cli, self._has_a_person = cli, has_a_person(cli)
        if self._has_a_person:
            config |= {"approval_provider": self._ask, "human_io": self._ask}
        self.lessons = Lessons()
        self.runtime = cli.runtime(on_event=self.lessons.hear, **config)
        self._loop = asyncio.get_running_loop()
        self._skipped: list[str] = []

    async def say(self, agent: str, input: object, **options: Any) -> CapabilityResult:
        async def begin(view: View) -> tuple[str, Leg]:
            handle = await self.runtime.start(agent, input, owner=self._cli.owner, **options)
            return handle.run_id, handle.result

        return await self._take(begin)

    async def resume(self, run_id: str) -> CapabilityResult:
        async def begin(view: View) -> tuple[str, Leg]:
            if not (info := await lookup.stored(self._cli, self.runtime, run_id)):
                raise NotFoundError(f"run {run_id} is no longer in {self._cli.place}")
            view.skip_to(info.last_seq)
            return run_id, partial(self.runtime.resume, run_id)

        return await self._take(begin)

    async def _ask(self, wait: Wait) -> None:
        await self._asker.ask(wait)

    async def _take(self, begin: Callable[[View], Awaitable[tuple[str, Leg]]]) -> CapabilityResult:
        cli, scope, result = self._cli, anyio.CancelScope(), None
        is_drawn = self._has_a_person and can_draw(cli.streams)
        view = (ChatView if is_drawn else PlainView)(cli.streams)
        self._asker = Asker(cli.streams, view, lambda: self.runtime)

        def stop() -> None:
            if view.is_stopping:
                stop_at_once(cli, view)
            view.is_stopping = True
            self._loop.call_soon_threadsafe(scope.cancel)

        with on_ctrl_c(stop if self._has_a_person else None), view.shown():
            run_id, leg = await begin(view)
            cli.run_id, follower = run_id, Follower(cli, self.runtime, view, run_id)
            with scope:
                result = await follower.see_through(leg)
            result = result or await self.runtime.cancel(run_id)
            await follower.catch_up()
        if result.status is CapabilityStatus.SUCCESS and not (
            is_drawn and cli.streams.out.isatty()
        ):
            cli.streams.emit(result.output)
        await self._conclude(result, view)
        cli.run_id = None
        return result

    async def _conclude(self, result: CapabilityResult, view: View) -> None:
        cli, lines = self._cli, self.lessons.take()
        skipped = await skipped_skills(cli, self.runtime) if view.progress.has_skills else []
        news = [warning for warning in skipped if warning not in self._skipped]
        self._skipped = skipped
        for warning in (*news, *warnings(cli, result)):
            lines.append(Text.assemble(("warning: ", "yellow"), styled(warning)))
        if result.status is CapabilityStatus.FAILED:
            lines.append(Text.assemble(("error: ", "bold red"), styled(words.failure(result))))
        if not self._has_a_person:
            if info := await lookup.stored(cli, self.runtime, result.run_id):
                lines += next_steps(cli, info, result)
            for line in lines:
                cli.streams.say(line)
            return
        state = {
            "failed": "/resume tries again",
            "pending": "waiting; /resume asks again",
            "cancelled": "stopped",
        }.get(result.status.value)
        facts = [words.duration(result.duration_ms / 1000), *words.spending(result.usage)]
        last = Text(" · ".join([*facts, f"run {result.run_id[:8]}"]), "dim")
        lines.append(Text.assemble((state, "yellow"), (" · ", "dim"), last) if state else last)
        is_bare = isinstance(view, ChatView) and view.ends_in_a_gap
        show(cli.streams.console, [*([] if is_bare else [Text()]), *lines, Text()])
