"""Puts turns that a session lacks back into it, from their runs' journals.

A run that ends while its session cannot be written starts a run of `builtin.save_turn`, which tries
again. That run's id follows from the session's name. So if it fails too, the session's next user
finds it, in any process, with one look-up.
"""

import asyncio
from contextlib import suppress
from itertools import count

from capability_runtime.errors import ConflictError, StoreError, ToolError
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.run import Run
from capability_runtime.journal.state import RunState
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import Event
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.protocol.store import RunInfo, Store
from capability_runtime.services.sessions.decisions import NAME, decided, key_of, start_of
from capability_runtime.services.sessions.logs import Log
from capability_runtime.services.sessions.scribe import Scribe
from capability_runtime.services.sessions.sessions import Sessions
from capability_runtime.services.sessions.tree import of_run
from capability_runtime.services.sessions.turn import Turn, turn_id
from capability_runtime.specs.results import SUCCESS
from capability_runtime.specs.values import canonical, digest

_CAPABILITY = "builtin.save_turn"


class UnsavedTurns:
    def __init__(self, sessions: Sessions, store: Store) -> None:
        self._sessions, self._store = sessions, store

    def connect(self, control: Control) -> None:
        self._control = control
        self._sessions.restore_turns = self._restore_if_open

    async def add(self, run: Run) -> None:
        """Store a run that will save this run's turn."""
        started, key = run.state.started, key_of(run.state)
        input = {"source": run.id, "turn": turn_id(started)}
        run_id = _run_id(key, len(await self._runs_for(key)))
        await self._control.here.start(_CAPABILITY, input, run_id=run_id, owner=started.owner)
        self._control.scheduler.in_background(run_id, self._wait_for(run_id), run.id)

    async def save_turn(self, source: str, turn: str, context: ExecutionContext) -> None:
        """Writes a run's turn into its session. Only the runtime starts this."""
        if context.depth:
            raise ToolError(f"{_CAPABILITY} is a run of its own, and cannot be a tool or a step")
        state = _ledger_of(await self._events(source), turn)
        if not state or state.started.owner != context.owner:
            return
        try:
            log = await self._sessions.hold(key_of(state))
            try:
                await self._write(log, source, turn)
            finally:
                await self._sessions.let_go(log)
        except StoreError as error:  # as such, it would be taken for the journal's
            raise ToolError(str(error)) from error

    async def restore(self, log: Log) -> None:
        """Write all that the session lacks. The caller holds its lock. Raises `StoreError`."""
        if log.tree.leaf and (source := of_run(last := log.tree[log.tree.leaf], "id")):
            said = last["message"] if last["type"] == "message" else {}
            if said.get("role") != "assistant" or said.get("tool_calls"):  # it was cut short
                await self._write(log, source, of_run(last, "turn"))
        runs = await self._runs_for(log.key)
        done = [run.status is SUCCESS or await self._write_for(run, log) for run in runs]
        # From the end, since a gap in their numbers would hide those after it.
        while runs and done.pop() and await self._store.delete(runs.pop()):
            pass

    async def _restore_if_open(self, key: SessionKey) -> None:
        """The journal belongs to the event loop on which the runtime is open."""
        scheduler = self._control.scheduler
        if scheduler.loop is not asyncio.get_running_loop():
            return
        with suppress(StoreError, ConflictError):  # the session's next run reports it
            async with scheduler.in_use():
                if await self._runs_for(key):
                    async with self._sessions.changing(await self._sessions.locate(key)) as log:
                        await log.refresh()
                        await self.restore(log)

    async def _runs_for(self, key: SessionKey) -> list[RunInfo]:
        runs = []
        for number in count():
            if not (run := await self._store.get(_run_id(key, number))):
                break
            runs.append(run)
        return runs

    async def _write_for(self, run: RunInfo, log: Log) -> bool:
        if (run.capability, run.owner) != (_CAPABILITY, log.key.owner):
            return False
        events = await self._store.read(run.run_id, 0, 1)
        return not events or await self._write(log, **RunState(events).started.input)

    async def _write(self, log: Log, source: str, turn: str | None) -> bool:
        """Return False if the turn belongs to another workspace's session of this name."""
        events = await self._events(source)
        if not (state := _ledger_of(events, turn)):
            return True
        if key_of(state) != log.key:
            return False
        leaf = start_of(state)["leaf"]
        if leaf is None or leaf in log.tree.positions:  # or else the session has been deleted since
            folded = Turn(state.started)
            for event in events:
                folded.apply(event)
            await Scribe(log, folded, leaf).catch_up()
        return True

    async def _events(self, run_id: str) -> list[Event]:
        return await self._store.read(run_id) if await self._store.get(run_id) else []

    async def _wait_for(self, run_id: str) -> None:
        if drive := self._control.scheduler.drives.get(run_id):
            await drive.result()


def _ledger_of(events: list[Event], turn: str | None) -> RunState | None:
    """Return `None` if the run has been deleted, even if another has its id now."""
    state = RunState(events)
    is_that_run = events and turn_id(state.started) == turn
    return state if is_that_run and decided(state, NAME) and start_of(state) else None


def _run_id(key: SessionKey, number: int) -> str:
    return f"save-turn-{digest(canonical([key.owner, key.id]))[:16]}-{number}"
