"""How a run takes its turn in a session: it queues, is told the history, and is written down."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from capability_runtime.errors import RunError, StoreError
from capability_runtime.execution.context import Context
from capability_runtime.execution.run import Run
from capability_runtime.execution.service import Briefing, Service
from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol.events import Event, Live
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.services.sessions.history import history
from capability_runtime.services.sessions.logs import Log
from capability_runtime.services.sessions.scribe import Scribe
from capability_runtime.services.sessions.sessions import Sessions
from capability_runtime.services.sessions.tree import Tree, of_run
from capability_runtime.services.sessions.turn import Turn
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import images_in, text_in, text_part
from capability_runtime.specs.values import JsonObject, JsonValue

NAME = "session"
"""The decision that makes a run a writer. A fork does not inherit it."""
START = "session_start"
"""The decision that says which history a run is told: `session`, `cwd`, `leaf`, `has_history`."""


class SessionService(Service):
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._admitted: dict[Run, Log] = {}

    def watches(self, run: Run) -> bool:
        return _decided(run.ledger, NAME) is not None and not run.program.dry_run

    async def admit(self, run: Run) -> None:
        if (name := _decided(run.ledger, NAME)) is None:
            return
        if run.program.dry_run:
            if _decided(run.ledger, START) is None:
                _decide_start(run, await self._read(run, name))
            return
        try:
            log = await self._sessions.hold(_key(run, name))
        except StoreError as error:  # as such, it would be taken for the journal's
            raise RunError(run.clean(str(error))) from error
        try:
            if _decided(run.ledger, START) is None:
                await _finish_last_turn(run, log)
                with suppress(StoreError):  # the scribe tries again, and reports it
                    await log.begin()  # its header tells it from a later session of that name
                _decide_start(run, log.tree)
            _start_in(log.tree, run)
        except BaseException:
            await self._sessions.let_go(log)
            raise
        self._admitted[run] = log

    async def brief(self, agent: AgentSpec, context: Context) -> Briefing | None:
        run = context.run
        if context.path != run.ledger.started.path or not (start := _decided(run.ledger, START)):
            return None
        if not start["has_history"]:
            return Briefing([])
        log = self._admitted.get(run)
        tree = log.tree if log else await self._read(run, start["session"])
        leaf, limit = _start_in(tree, run), run.config.limits.tool_result_chars
        # In a thread, or a long session would hold up every other run.
        told = await asyncio.to_thread(lambda: [_within(limit, it) for it in history(tree, leaf)])
        return Briefing(told)

    async def _read(self, run: Run, name: str) -> Tree:
        """For a fork or a dry run, which write nothing and so need no lock."""
        try:
            return await Log(self._sessions.store, _key(run, name)).refresh()
        except StoreError as error:
            raise RunError(run.clean(str(error))) from error

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        turn, scribe, fault = Turn(run.ledger.started), None, None
        try:
            for event in past:
                turn.apply(event)
            async for event in events:
                turn.apply(event)
                if isinstance(event, Live) or not (log := self._admitted.get(run)):
                    continue
                scribe = scribe or Scribe(log, turn, _decided(run.ledger, START)["leaf"])
                try:
                    await scribe.catch_up()
                    fault = None
                except StoreError as error:  # the next event tries again
                    fault = error
        except Exception as error:  # the lock is ours until the run stops, whatever has happened
            fault = StoreError(f"the session was not written: {error!r}")
            async for _ in events:
                pass
        finally:
            if log := self._admitted.pop(run, None):
                await self._sessions.let_go(log)
        if fault:
            raise fault


async def _finish_last_turn(run: Run, log: Log) -> None:
    """A process may have died between its journal and the session. The journal has the rest."""
    if log.tree.leaf is None or not (run_id := of_run(last := log.tree[log.tree.leaf], "id")):
        return
    said = last["message"] if last["type"] == "message" else {}
    if said.get("role") == "assistant" and not said.get("tool_calls"):
        return
    if not await run.host.store.get(run_id):
        return
    events = await run.host.store.read(run_id)
    ledger = Ledger(events)
    turn, start = Turn(ledger.started), _decided(ledger, START)
    if start and turn.id == of_run(last, "turn") and start["session"] == log.key.id:
        for event in events:
            turn.apply(event)
        try:
            await Scribe(log, turn, start["leaf"]).catch_up()
        except StoreError as error:
            raise RunError(run.clean(str(error))) from error


def _decided(ledger: Ledger, key: str) -> JsonValue:
    return ledger.decisions.get(f"{ledger.started.path}#{key}")


def _key(run: Run, name: str) -> SessionKey:
    """A run stays with the session that it began in, whichever host takes it up."""
    start = _decided(run.ledger, START)
    workspace = start["cwd"] if start else run.ledger.settings["workspace"]
    return SessionKey(workspace, run.ledger.started.owner, name)


def _decide_start(run: Run, tree: Tree) -> None:
    place = {"session": tree.key.id, "cwd": tree.key.workspace, "leaf": tree.leaf}
    run.decide(run.ledger.started.path, START, {**place, "has_history": tree.has_history()})


def _start_in(tree: Tree, run: Run) -> str | None:
    leaf: str | None = _decided(run.ledger, START)["leaf"]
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
