"""How a run takes its turn in a session: it queues, is told the history, and is written down."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from capability_runtime.errors import RunError, StoreError
from capability_runtime.execution.context import Context
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.plugins import AgentAdditions, Plugin
from capability_runtime.execution.run import Run
from capability_runtime.journal.writer import Journal
from capability_runtime.protocol.events import Decided, Event, RunFinished
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.protocol.store import Store
from capability_runtime.registry.functions import function
from capability_runtime.services.sessions.decisions import NAME, START, decided, key_of, start_of
from capability_runtime.services.sessions.history import history
from capability_runtime.services.sessions.logs import Log
from capability_runtime.services.sessions.scribe import Scribe
from capability_runtime.services.sessions.sessions import Sessions
from capability_runtime.services.sessions.tree import Tree
from capability_runtime.services.sessions.turn import Turn
from capability_runtime.services.sessions.unsaved import UnsavedTurns
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import images_in, text_in, text_part
from capability_runtime.specs.values import JsonObject


class _TurnWriter:
    """Writes an admitted run's turn, both as its events are stored and just before it ends."""

    def __init__(self, run: Run, log: Log, cwd: str) -> None:
        self.log = log
        self._events, self._applied = run.journal.events, 0
        self._turn = Turn(run.state.started)
        self._scribe = Scribe(log, self._turn, start_of(run.state)["leaf"], cwd)
        self._writing = asyncio.Lock()

    async def write(self, up_to: int, last: RunFinished | None = None) -> None:
        async with self._writing:
            for event in self._events[self._applied : up_to]:
                self._turn.apply(event)
            self._applied = max(self._applied, up_to)
            if last:
                self._turn.apply(last)
            await self._scribe.catch_up()


class SessionService(Plugin):
    def __init__(self, sessions: Sessions, store: Store) -> None:
        self._sessions, self._unsaved = sessions, UnsavedTurns(sessions, store)
        self._admitted: dict[Run, _TurnWriter] = {}
        self.builtins: dict[str, Callable[[], Callable[..., Any]]] = {
            "save_turn": partial(
                function, self._unsaved.save_turn, idempotent=True, visibility="internal"
            )
        }

    def connect(self, control: Control) -> None:
        self._unsaved.connect(control)

    def before_enqueue(self, journal: Journal) -> None:
        """The sender's `workspace_root` decides which session a name means, not the worker's."""
        state, sessions = journal.state, self._sessions
        if decided(state, NAME) is not None and decided(state, START) is None:
            sender = {"cwd": sessions.workspace, "any_workspace": sessions.any_workspace}
            journal.add(Decided(state.started.path, START, sender))

    def watches(self, run: Run) -> bool:
        return decided(run.state, NAME) is not None and not run.pinned.dry_run

    async def before_run(self, run: Run) -> None:
        if (name := decided(run.state, NAME)) is None:
            return
        cwd, any_workspace = self._origin(run)
        key = SessionKey(cwd, run.state.started.owner, name)
        try:
            if not run.pinned.dry_run:
                await self._take_turn(run, key, any_workspace)
            elif not start_of(run.state):
                key = await self._sessions.locate(key, any_workspace=any_workspace)
                _decide_start(run, await self._read(run, key))
        except StoreError as error:  # as such, it would be taken for the journal's
            raise RunError(run.redact(str(error))) from error

    def _origin(self, run: Run) -> tuple[str, bool]:
        """Return the run's workspace, and whether its session may have begun in another."""
        sender = decided(run.state, START) or {}
        if "any_workspace" in sender:
            return sender["cwd"], sender["any_workspace"]
        is_owners_folder = callable(run.config.workspace_root)
        cwd = self._sessions.workspace if is_owners_folder else run.state.settings["workspace"]
        return cwd, self._sessions.any_workspace

    async def _take_turn(self, run: Run, key: SessionKey, any_workspace: bool) -> None:
        if start_of(run.state):
            log = await self._sessions.hold(key_of(run.state))
        else:
            log = await self._sessions.hold_named(key, any_workspace=any_workspace)
        try:
            if not start_of(run.state):
                await self._unsaved.restore(log)
                _decide_start(run, log.tree)
            _start_in(log.tree, run)
        except BaseException:
            await self._sessions.let_go(log)
            raise
        self._admitted[run] = _TurnWriter(run, log, key.workspace)

    async def prepare_agent(self, agent: AgentSpec, context: Context) -> AgentAdditions | None:
        run = context.run
        if context.path != run.state.started.path or not (start := start_of(run.state)):
            return None
        if not start["has_history"]:
            return AgentAdditions([])
        writer = self._admitted.get(run)
        tree = writer.log.tree if writer else await self._read(run, key_of(run.state))
        leaf, limit = _start_in(tree, run), run.config.limits.tool_result_chars
        # In a thread, or a long session would hold up every other run.
        told = await asyncio.to_thread(lambda: [_within(limit, it) for it in history(tree, leaf)])
        return AgentAdditions(told)

    async def _read(self, run: Run, key: SessionKey) -> Tree:
        """For a fork or a dry run, which write nothing and so need no lock."""
        try:
            return await Log(self._sessions.store, key).refresh()
        except StoreError as error:
            raise RunError(run.redact(str(error))) from error

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        fault = None
        try:
            async for event in events:
                if event.seq and (writer := self._admitted.get(run)):
                    try:
                        await writer.write(event.seq)
                        fault = None
                    except StoreError as error:  # the next event tries again
                        fault = error
        except Exception as error:  # the lock is ours until the run stops, whatever has happened
            fault = StoreError(f"the session was not written: {error!r}")
            async for _ in events:
                pass
        finally:
            if writer := self._admitted.pop(run, None):
                await self._sessions.let_go(writer.log)
        if fault:
            raise fault

    async def before_finish(self, run: Run, last: RunFinished) -> None:
        """A run ends only once its turn is in the session, or a run that will save it is stored."""
        if writer := self._admitted.get(run):
            await run.journal.commit()
            try:
                await writer.write(len(run.journal.events), last)
            except StoreError:  # `watch` reports it
                await self._unsaved.add(run)


def _decide_start(run: Run, tree: Tree) -> None:
    place = {"session": tree.key.id, "cwd": tree.key.workspace, "leaf": tree.leaf}
    run.decide(run.state.started.path, START, {**place, "has_history": tree.has_history()})


def _start_in(tree: Tree, run: Run) -> str | None:
    leaf: str | None = start_of(run.state)["leaf"]
    if leaf is not None and leaf not in tree.positions:
        raise RunError(
            f"session '{tree.key.id}' no longer has the entry that this run started from ({leaf}); "
            "restore the session, or start a new run"
        )
    return leaf


def _within(limit: int, message: JsonObject) -> JsonObject:
    """The session has a tool's whole result, of which the model only ever saw pages."""
    if message["role"] != "tool" or len(text := text_in(message["content"])) <= limit:
        return message
    end = max(limit - 200, limit // 2)
    page = f"{text[:end]}\n[{len(text) - end:,} more characters are left out]"
    images = images_in(message["content"])
    return {**message, "content": [text_part(page), *images] if images else page}
