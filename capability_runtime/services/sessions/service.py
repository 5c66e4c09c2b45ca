"""How a run takes its turn in a session: it waits for the lock, gets the history, and is saved."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from capability_runtime.errors import ConflictError, RunError, StoreError, ToolError
from capability_runtime.execution.plugins import AgentAdditions, Plugin
from capability_runtime.execution.position import Position
from capability_runtime.execution.run import Run
from capability_runtime.journal.state import RunState
from capability_runtime.journal.writer import Journal
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import Decided, Event, RunFinished
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.protocol.store import RunInfo, Store
from capability_runtime.registry.functions import function
from capability_runtime.scheduling.service_runs import ServiceRuns
from capability_runtime.services.sessions.history import history
from capability_runtime.services.sessions.sessions import Sessions
from capability_runtime.services.sessions.tree import SessionCache, Tree, of_run
from capability_runtime.services.sessions.turn import SessionWriter, Turn, turn_id
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import images_in, text_in, text_part
from capability_runtime.specs.results import SUCCESS
from capability_runtime.specs.values import JsonObject, canonical, digest

_SAVE_TURN = "builtin.save_turn"
NAME = "session"
"""The decision that makes a run a writer. A fork does not inherit it."""
START = "session_start"
"""The decision that says which history a run gets: `session`, `cwd`, `leaf`, `has_history`.

Until a worker starts a run that was sent to it, this has only the sender's `cwd` and
`any_workspace`.
"""


def start_of(state: RunState) -> JsonObject:
    """Return where in its session the run began, or an empty object if it has not begun."""
    start = state.decision(START) or {}
    return start if "leaf" in start else {}


def key_of(state: RunState) -> SessionKey:
    """Return the key of the session that a run began in. It is the same on every host."""
    start = start_of(state)
    return SessionKey(start["cwd"], state.started.owner, start["session"])


class _ActiveTurn:
    """Writes a running turn to its session, as its events are stored and just before it ends."""

    def __init__(self, run: Run, cache: SessionCache, cwd: str) -> None:
        self.cache = cache
        self._events, self._applied = run.journal.events, 0
        self._turn = Turn(run.state.started)
        self._writer = SessionWriter(cache, self._turn, start_of(run.state)["leaf"], cwd)
        self._writing = asyncio.Lock()

    async def write(self, up_to: int, last: RunFinished | None = None) -> None:
        async with self._writing:
            for event in self._events[self._applied : up_to]:
                self._turn.apply(event)
            self._applied = max(self._applied, up_to)
            if last:
                self._turn.apply(last)
            await self._writer.catch_up()


class SessionService(Plugin):
    """The plugin that gives a run its session's history, and saves the run's turn."""

    def __init__(self, sessions: Sessions, store: Store, runs: ServiceRuns) -> None:
        self._sessions, self._unsaved = sessions, UnsavedTurns(sessions, store, runs)
        self._active: dict[Run, _ActiveTurn] = {}
        self.builtins: dict[str, Callable[[], Callable[..., Any]]] = {
            "save_turn": partial(
                function, self._unsaved.save_turn, idempotent=True, visibility="internal"
            )
        }

    def before_enqueue(self, journal: Journal) -> None:
        """The sender's `workspace_root` decides which session a name means, not the worker's."""
        state, sessions = journal.state, self._sessions
        if state.decision(NAME) is not None and state.decision(START) is None:
            sender = {"cwd": sessions.workspace, "any_workspace": sessions.any_workspace}
            journal.add(Decided(state.started.path, START, sender))

    def watches(self, run: Run) -> bool:
        return run.state.decision(NAME) is not None and not run.pinned.dry_run

    async def before_run(self, run: Run) -> None:
        if (name := run.state.decision(NAME)) is None:
            return
        cwd, any_workspace = self._origin(run)
        key = SessionKey(cwd, run.state.started.owner, name)
        try:
            if not run.pinned.dry_run:
                await self._take_turn(run, key, any_workspace)
            elif not start_of(run.state):
                key = await self._sessions.locate(key, any_workspace=any_workspace)
                _decide_start(run, await self._read(run, key))
        except StoreError as error:  # a StoreError would be mistaken for the journal's
            raise RunError(run.redact(str(error))) from error

    def _origin(self, run: Run) -> tuple[str, bool]:
        """Return the run's workspace, and whether its session may have begun in another."""
        sender = run.state.decision(START) or {}
        if "any_workspace" in sender:
            return sender["cwd"], sender["any_workspace"]
        is_owners_folder = callable(run.config.workspace_root)
        cwd = self._sessions.workspace if is_owners_folder else run.state.settings["workspace"]
        return cwd, self._sessions.any_workspace

    async def _take_turn(self, run: Run, key: SessionKey, any_workspace: bool) -> None:
        if start_of(run.state):
            cache = await self._sessions.acquire(key_of(run.state))
        else:
            cache = await self._sessions.acquire_named(key, any_workspace=any_workspace)
        try:
            if not start_of(run.state):
                await self._unsaved.restore(cache)
                _decide_start(run, cache.tree)
            _checked_start(cache.tree, run)
        except BaseException:
            await self._sessions.release(cache)
            raise
        self._active[run] = _ActiveTurn(run, cache, key.workspace)

    async def prepare_agent(self, agent: AgentSpec, position: Position) -> AgentAdditions | None:
        run = position.run
        if position.path != run.state.started.path or not (start := start_of(run.state)):
            return None
        if not start["has_history"]:
            return AgentAdditions([])
        active = self._active.get(run)
        tree = active.cache.tree if active else await self._read(run, key_of(run.state))
        leaf, limit = _checked_start(tree, run), run.config.limits.tool_result_chars
        # In a thread, or a long session would hold up every other run.
        messages = await asyncio.to_thread(
            lambda: [_truncate_result(limit, message) for message in history(tree, leaf)]
        )
        return AgentAdditions(messages)

    async def _read(self, run: Run, key: SessionKey) -> Tree:
        """Read a session without its lock, for a fork or a dry run, which write nothing."""
        try:
            return await SessionCache(self._sessions.store, key).refresh()
        except StoreError as error:
            raise RunError(run.redact(str(error))) from error

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        failure = None
        try:
            async for event in events:
                if event.seq and (active := self._active.get(run)):
                    try:
                        await active.write(event.seq)
                        failure = None
                    except StoreError as error:  # the next event tries again
                        failure = error
        except Exception as error:  # the lock is ours until the run stops, whatever has happened
            failure = StoreError(f"the session was not written: {error!r}")
            async for _ in events:
                pass
        finally:
            if active := self._active.pop(run, None):
                await self._sessions.release(active.cache)
        if failure:
            raise failure

    async def before_finish(self, run: Run, last: RunFinished) -> None:
        """A run ends only once its turn is in the session, or a run that will save it is stored."""
        if active := self._active.get(run):
            await run.journal.commit()
            try:
                await active.write(len(run.journal.events), last)
            except StoreError:  # `watch` reports it
                await self._unsaved.add(run)


def _decide_start(run: Run, tree: Tree) -> None:
    place = {"session": tree.key.id, "cwd": tree.key.workspace, "leaf": tree.leaf}
    run.decide(run.state.started.path, START, {**place, "has_history": tree.has_history()})


def _checked_start(tree: Tree, run: Run) -> str | None:
    leaf: str | None = start_of(run.state)["leaf"]
    if leaf is not None and leaf not in tree.positions:
        raise RunError(
            f"session '{tree.key.id}' no longer has the entry that this run started from ({leaf}); "
            "restore the session, or start a new run"
        )
    return leaf


def _truncate_result(limit: int, message: JsonObject) -> JsonObject:
    """Cut a long tool result. The session has all of it, but the model saw only pages."""
    if message["role"] != "tool" or len(text := text_in(message["content"])) <= limit:
        return message
    end = max(limit - 200, limit // 2)
    page = f"{text[:end]}\n[{len(text) - end:,} more characters are left out]"
    images = images_in(message["content"])
    return {**message, "content": [text_part(page), *images] if images else page}


class UnsavedTurns:
    """Restores the turns that a session lacks from their runs' journals.

    A run that ends while its session cannot be written starts a run of `builtin.save_turn`, which
    tries again. That run's id follows from the session's name. So if it fails too, the session's
    next user finds it, in any process, with one look-up.
    """

    def __init__(self, sessions: Sessions, store: Store, runs: ServiceRuns) -> None:
        self._sessions, self._store = sessions, store
        self._runs, sessions.restore_turns = runs, self._restore_if_open

    async def add(self, run: Run) -> None:
        """Store a run that will save this run's turn."""
        started, key = run.state.started, key_of(run.state)
        input = {"source": run.id, "turn": turn_id(started)}
        run_id = _run_id(key, len(await self._runs_for(key)))
        await self._runs.start(_SAVE_TURN, input, run_id=run_id, owner=started.owner)
        self._runs.keep_in_background(run_id, run.id)

    async def save_turn(self, source: str, turn: str, context: ExecutionContext) -> None:
        """Writes a run's turn into its session. Only the runtime starts this."""
        if context.depth:
            raise ToolError(f"{_SAVE_TURN} is a run of its own, and cannot be a tool or a step")
        state = _state_of_turn(await self._events(source), turn)
        if not state or state.started.owner != context.owner:
            return
        try:
            cache = await self._sessions.acquire(key_of(state))
            try:
                await self._write(cache, source, turn)
            finally:
                await self._sessions.release(cache)
        except StoreError as error:  # a StoreError would be mistaken for the journal's
            raise ToolError(str(error)) from error

    async def restore(self, cache: SessionCache) -> None:
        """Write all that the session lacks. The caller holds its lock. Raises `StoreError`."""
        if cache.tree.leaf and (source := of_run(last := cache.tree[cache.tree.leaf], "id")):
            message = last["message"] if last["type"] == "message" else {}
            if message.get("role") != "assistant" or message.get("tool_calls"):  # it was cut short
                await self._write(cache, source, of_run(last, "turn"))
        runs = await self._runs_for(cache.key)
        done = [run.status is SUCCESS or await self._write_for(run, cache) for run in runs]
        # From the end, since a gap in their numbers would hide those after it.
        while runs and done.pop() and await self._store.delete(runs.pop()):
            pass

    async def _restore_if_open(self, key: SessionKey) -> None:
        """Restore turns, but only on the runtime's event loop, which its journal belongs to."""
        if not self._runs.is_open_here:
            return
        with suppress(StoreError, ConflictError):  # the session's next run reports it
            async with self._runs.in_use():
                if await self._runs_for(key):
                    async with self._sessions.editing(await self._sessions.locate(key)) as cache:
                        await cache.refresh()
                        await self.restore(cache)

    async def _runs_for(self, key: SessionKey) -> list[RunInfo]:
        runs: list[RunInfo] = []
        while run := await self._store.get(_run_id(key, len(runs))):
            runs.append(run)
        return runs

    async def _write_for(self, run: RunInfo, cache: SessionCache) -> bool:
        if (run.capability, run.owner) != (_SAVE_TURN, cache.key.owner):
            return False
        events = await self._store.read(run.run_id, 0, 1)
        return not events or await self._write(cache, **RunState(events).started.input)

    async def _write(self, cache: SessionCache, source: str, turn: str | None) -> bool:
        """Return False if the turn belongs to another workspace's session of this name."""
        events = await self._events(source)
        if not (state := _state_of_turn(events, turn)):
            return True
        if key_of(state) != cache.key:
            return False
        leaf = start_of(state)["leaf"]
        if leaf is None or leaf in cache.tree.positions:  # or else it has been deleted since
            folded = Turn(state.started)
            for event in events:
                folded.apply(event)
            await SessionWriter(cache, folded, leaf).catch_up()
        return True

    async def _events(self, run_id: str) -> list[Event]:
        return await self._store.read(run_id) if await self._store.get(run_id) else []


def _state_of_turn(events: list[Event], turn: str | None) -> RunState | None:
    """Return `None` if the run has been deleted, even if another has its id now."""
    state = RunState(events)
    is_that_run = events and turn_id(state.started) == turn
    return state if is_that_run and state.decision(NAME) and start_of(state) else None


def _run_id(key: SessionKey, number: int) -> str:
    return f"save-turn-{digest(canonical([key.owner, key.id]))[:16]}-{number}"
