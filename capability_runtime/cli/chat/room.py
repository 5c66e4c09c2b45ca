"""The chat itself: what was said before, the loop, and the commands that begin with a slash."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

import anyio
from rich.text import Text

from capability_runtime import (
    CapabilityResult,
    CapabilityStatus,
    ConflictError,
    InvalidInputError,
    NotFoundError,
)
from capability_runtime.cli import lookup
from capability_runtime.cli.chat.editor import Editor, Piped, Source
from capability_runtime.cli.chat.turns import Turns
from capability_runtime.cli.chat.view import show
from capability_runtime.cli.display import talk, words
from capability_runtime.cli.display.lessons import LEARNING
from capability_runtime.cli.driver import has_a_person
from capability_runtime.cli.invocation import Exit, Invocation
from capability_runtime.cli.process import on_stop_signals
from capability_runtime.cli.streams import safe, styled
from capability_runtime.services.sessions import Session

_COMMANDS = {
    "/undo": "Take back the last turn, to edit it. What its tools did stays done",
    "/resume": "Go on with a turn that failed or waits",
    "/new": "Start a new session",
    "/help": "Show this",
    "/exit": "Leave; so does Ctrl-D",
}
_KEYS = {
    "Ctrl-C": "Stop the turn, or drop what you have typed",
    "Alt-Enter": "A new line",
    "Up, Ctrl-R": "What you said before",
}
_REPRINTED_TURNS = 10
_WAITING = CapabilityStatus.PENDING
_UNFINISHED = (_WAITING, CapabilityStatus.FAILED, CapabilityStatus.RUNNING)


class Room:
    def __init__(
        self,
        cli: Invocation,
        turns: Turns,
        agent: str,
        session: str,
        input_for: Callable[[str], object],
        budget: dict[str, float] | None,
    ) -> None:
        self.session = session
        self._cli, self._turns, self._agent = cli, turns, agent
        self._input_for, self._budget = input_for, budget
        self._sessions, self._say = turns.runtime.sessions, cli.streams.say
        self._has_a_person = has_a_person(cli)
        self._source: Source = Editor(_COMMANDS) if self._has_a_person else Piped()
        self._draft = ""
        self._unfinished: dict[str, CapabilityStatus] = {}
        """What /resume takes up, the last first. A failed run lapses at the next turn."""

    async def open(self) -> Exit:
        scope, loop, status = anyio.CancelScope(), asyncio.get_running_loop(), Exit.INTERRUPTED
        with on_stop_signals(lambda: loop.call_soon_threadsafe(scope.cancel)):
            async with self._turns.runtime:  # leaving this suspends a turn
                with scope:
                    status = await (self._talk() if self._has_a_person else self._relay())
                if self._turns.lessons.under_way:
                    self._say(LEARNING, "dim")
        show(self._cli.streams.console, self._turns.lessons.take())
        return status

    async def is_stored(self) -> bool:
        known = await self._sessions.list(owner=self._cli.owner)
        return any((it.id, it.owner) == (self.session, self._cli.owner) for it in known)

    async def _stored(self) -> Session | None:
        if not await self.is_stored():
            return None
        return await self._sessions.get(self.session, owner=self._cli.owner)

    async def _relay(self) -> Exit:
        """With nobody to put things right, the first turn that does not succeed is the last."""
        while (line := await self._source.read("")) is not None:
            if line.strip():
                result = await self._send(line.rstrip("\r\n"))
                if result.status is not CapabilityStatus.SUCCESS:
                    return Exit.__members__.get(result.status.name, Exit.INTERRUPTED)
        return Exit.SUCCESS

    async def _talk(self) -> Exit:
        await self._greet()
        while (text := await self._read()) is not None:
            try:
                if text.strip() in ("/exit", "/quit"):
                    break
                if re.fullmatch(r"/\w*", text.strip()):
                    await self._obey(text.strip())
                elif text.strip():
                    self._note(await self._send(text))
            except (InvalidInputError, ConflictError, NotFoundError) as error:
                self._say(Text.assemble(("error: ", "bold red"), styled(f"{error}\n")))
        return Exit.SUCCESS

    async def _read(self) -> str | None:
        draft, self._draft = self._draft, ""
        with self._cli.streams.prints_held():  # from a function that a stopped turn left behind
            return await self._source.read(draft)

    async def _send(self, text: str) -> CapabilityResult:
        input = self._input_for(text)
        self._unfinished = {id: it for id, it in self._unfinished.items() if it is _WAITING}
        return await self._turns.say(self._agent, input, session=self.session, budget=self._budget)

    def _note(self, result: CapabilityResult) -> None:
        if result.status in _UNFINISHED:
            self._unfinished[result.run_id] = result.status

    async def _greet(self) -> None:
        session, console = await self._stored(), self._cli.streams.console
        facts = f" · session {self.session} · /help\n"
        self._say(Text.assemble(styled(self._agent, "bold"), styled(facts, "dim")))
        entries = session.conversation if session else []
        starts = [at for at, entry in enumerate(entries) if _is_from_user(entry)]
        for at in starts:
            self._source.remember(safe(Session.text_of(entries[at])))
        if (hidden := len(starts) - _REPRINTED_TURNS) > 0:
            command = self._cli.command("sessions", "show", self.session)
            self._say(f"… {words.count(hidden, 'earlier turn')}: {command}\n", "dim")
        for _, lines in talk.transcript(
            entries[starts[hidden] if hidden > 0 else 0 :], console.width
        ):
            show(console, [*lines, Text()])
        match entries:
            case [*_, {"run": {"id": str(run_id)}}]:
                info = await lookup.stored(self._cli, self._turns.runtime, run_id)
                if info and info.status in _UNFINISHED and not info.active:
                    self._unfinished[run_id] = info.status
                    self._say("The last turn is unfinished; /resume goes on with it.\n", "yellow")

    async def _obey(self, command: str) -> None:
        match command:
            case "/undo":
                await self._undo()
            case "/resume" if self._unfinished:
                self._note(await self._turns.resume(self._unfinished.popitem()[0]))
            case "/resume":
                self._say("No turn has failed or waits.\n", "dim")
            case "/new":
                self.session, self._unfinished = self._sessions.new_id(), {}
                self._say()
                await self._greet()
            case "/help" | "/":
                for name, meaning in (_COMMANDS | _KEYS).items():
                    self._say(Text.assemble((f"  {name:12}", "bold"), meaning))
                self._say()
            case _:
                self._say(f"There is no command {command}; /help lists them.\n", "yellow")

    async def _undo(self) -> None:
        session = await self._stored()
        entries = session.conversation if session else []
        last = next(filter(_is_from_user, reversed(entries)), None)
        if session is None or last is None:
            self._say("There is no turn to take back.\n", "dim")
            return
        since = session.entries[session.entries.index(last) :]
        if any(entry["type"] == "merge" and entry in entries for entry in since):
            self._say("An earlier turn has gone on since, and would be lost with it.\n", "yellow")
            return
        before = last.get("parent_id") or session.entries[0]["id"]
        match last:
            case {"run": {"id": str(run_id)}}:
                info = await lookup.stored(self._cli, self._turns.runtime, run_id)
                if info and info.status is _WAITING:  # or a late answer would bring it back
                    await self._turns.runtime.cancel(run_id)
                self._unfinished.pop(run_id, None)
        await self._sessions.branch(self.session, str(before), owner=self._cli.owner)
        self._draft = safe(Session.text_of(last))
        self._say("The last turn is taken back. Edit it, or drop it with Ctrl-C.\n", "dim")


def _is_from_user(entry: dict[str, Any]) -> bool:
    return bool(entry["type"] == "message" and entry["message"]["role"] == "user")
