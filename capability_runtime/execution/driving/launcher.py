"""Makes the first events of a new run, a resumed one or a fork, and hands it to the scheduler.

All that can be refused is refused here, before anything is stored.
"""

import os
import re
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from capability_runtime.errors import (
    ConfigError,
    ConflictError,
    InvalidInputError,
    Problem,
    RunError,
    suggest,
)
from capability_runtime.execution.calls import as_input
from capability_runtime.execution.driving.scheduler import Drive, LocalScheduler
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.pinned import PinnedSpecs, SpecResolver
from capability_runtime.execution.quarantine import MAX_CRASHES_ALONE
from capability_runtime.execution.run import Cancelled, Run, sanitize_json
from capability_runtime.journal.fork import inherited
from capability_runtime.journal.state import WARNING, RunState
from capability_runtime.journal.warnings import INPUT_MASKED
from capability_runtime.journal.writer import Journal
from capability_runtime.protocol import events as ev
from capability_runtime.protocol.store import Mail, RunInfo
from capability_runtime.specs.models import Budget
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import (
    BadValue,
    JsonObject,
    JsonValue,
    canonical,
    is_masked,
    kind_of,
)

BudgetLike = Budget | Mapping[str, float] | None

_STOPPED_BY = {
    "run.waiting": "waiting",
    "run.suspended": "suspended",
    "run.queued": "suspended",
    "run.finished": "finished",
}


@dataclass(frozen=True, slots=True)
class Revision:
    """What `resume` was asked to do beyond going on."""

    latest: bool = False
    retry_failed: bool = False
    budget: BudgetLike = None


class Launcher:
    def __init__(self, host: RuntimeEnv, scheduler: LocalScheduler) -> None:
        self._env, self._scheduler, self._programs = host, scheduler, SpecResolver(host)
        self._just_read: Journal | None = None
        """What `require_code` has read, for the `resume` that follows it."""
        self.used_ids: set[str] = set()
        """The run ids that the host has chosen, if its store drops old runs by itself."""

    async def start(
        self,
        id: str,
        input: object,
        *,
        run_id: str | None = None,
        session: str | None = None,
        owner: str | None = None,
        deps: Any = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        budget: BudgetLike = None,
    ) -> str | None:
        """The run's id, or `None` if this very run exists already."""
        if not isinstance(id, str):
            raise ConfigError(
                f"give a capability's id, not a {type(id).__name__}; register it first"
            )
        _check_owner(owner)
        program = await self._in_own_workspace(self._programs.today(id), owner)
        started = ev.RunStarted(id, id, self.admit(as_input(input), "input", program), owner)
        journal = self._new_journal(run_id, started, program)
        if (history or session) and program.capabilities[id].spec.kind != "agent":
            what = "a session" if session else "`history`"
            raise ConfigError(f"{what} is for an agent, and '{id}' is not one")
        if history and session:
            raise ConfigError("give either `history` or a session, which keeps its own")
        if session:
            journal.add(ev.Decided(id, "session", session))
        if history:
            journal.add(ev.Decided(id, "history", self._messages(history, program)))
        self._set_budget(journal, self._env.config.budget, budget)
        for decision in program.recording.opening_decisions() if program.recording else ():
            journal.add(decision)
        _note_masking(journal)
        await self._refuse_forgotten(run_id)
        if await self._launch(program, journal, deps, 0):
            self._remember(run_id)
            return journal.run_id
        known = await self._env.store.read(journal.run_id, 0, 3)  # up to its session
        then, now = _identity(RunState(known)) if known else {}, _identity(journal.state)
        if other := next((what for what in now if then.get(what) != now[what]), None):
            raise ConflictError(f"run id '{run_id}' is taken by a run with another {other}")
        return None

    async def fork(
        self,
        source: str,
        step: str,
        *,
        input: object,
        run_id: str | None,
        deps: Any,
        budget: BudgetLike,
    ) -> str:
        events = await self._env.store.read(source)
        old, (forked, copies) = RunState(events), inherited(events, step)
        program, id = await self._restore(old, latest=True), old.started.capability
        program = replace(
            program, trajectory_dir=self._env.trajectory_dir or program.trajectory_dir
        )
        input = (
            old.started.input if input is None else self.admit(as_input(input), "input", program)
        )
        journal = self._new_journal(
            run_id, ev.RunStarted(id, id, input, old.started.owner), program
        )
        if input != old.started.input:  # what timed out on the old input gets its chance
            copies = [it for it in copies if not (isinstance(it, ev.Decided) and it.key == "spent")]
        for event in (*copies, forked):
            journal.add(event)
        self._set_budget(journal, old.decision("budget"), budget)
        _note_masking(journal)
        await self._refuse_forgotten(run_id)
        if await self._launch(program, journal, deps, 0):
            self._remember(run_id)
            return journal.run_id
        raise ConflictError(f"run id '{run_id}' is taken; choose another")

    async def resume(self, info: RunInfo, deps: Any, revision: Revision) -> bool:
        """False if another process got there first."""
        if not (journal := await self._reopen(info)):
            return False
        state, path = journal.state, info.capability
        program = await self._restore(state, latest=revision.latest)
        causes = list(state.last.causes or ()) if isinstance(state.last, ev.RunFinished) else []
        causes += state.tolerated_failures() if revision.retry_failed else []
        announced = _go_on(journal, causes, revised=revision.latest or revision.retry_failed)
        if revision.latest:
            journal.add(ev.RunPinned(path, program.specs, program.settings))
        self._set_budget(journal, state.decision("budget"), revision.budget)
        halt = None
        if state.crashes_alone >= MAX_CRASHES_ALONE:
            self._env.quarantine.convict()
            halt = RunError(
                f"its process died {state.crashes} times in a row with no progress between; "
                "mend what kills it, then resume the run"
            )
        return await self._launch(program, journal, deps, announced, halt)

    async def wake(self, info: RunInfo, deps: Any) -> None:
        if info.due:
            await self.resume(info, deps, Revision())

    async def end(self, info: RunInfo, reason: Cancelled | RunError) -> Drive | None:
        """Closes a run that nobody drives. That needs none of its code."""
        if not (journal := await self._reopen(info)):
            return None
        announced = _go_on(journal, [], revised=False)
        if isinstance(reason, RunError):  # it can be resumed, and must not ask or sleep again
            _settle(journal, await self._env.store.inbox([info.run_id]))
        return await self._scheduler.launch(self._halted(journal, reason), announced)

    async def onlooker(self, run_id: str) -> Run | None:
        """A run in others' hands, for the host's callbacks. Nothing can be done in its name."""
        if not (events := await self._env.store.read(run_id, 0, 2)):
            return None
        (journal := Journal(self._env.store, run_id, events)).close()
        return self._halted(journal, RunError("a worker drives this run, so it takes no calls"))

    async def require_code(self, run_id: str, deps: Any) -> None:
        """Raises what `resume` would for lack of code or of a model."""
        journal = Journal(self._env.store, run_id, await self._env.store.read(run_id))
        self._require_models(await self._restore(journal.state, latest=False), journal.state)
        self._just_read = journal

    def admit(self, value: object, what: str, program: PinnedSpecs | None = None) -> JsonValue:
        known = self._env.registry.entries
        models = program.models if program else known.model_specs()
        try:
            return sanitize_json(
                value, self._env.config.limits, self._env.secrets(models, known.servers)
            )
        except BadValue as fault:
            raise InvalidInputError([Problem(f"{what}: {fault}")]) from None

    def check_input(self, id: str, input: object) -> None:
        schema, input = self._env.registry.get(id).input, self.admit(as_input(input), "input")
        try:
            if not isinstance(input, dict):
                raise Mismatch([BadValue(f"it must be an object, not {kind_of(input)}")])
            if schema:
                schema.accept(input)
        except Mismatch as mismatch:
            raise InvalidInputError(Problem(f"input: {it}") for it in mismatch.faults) from None

    def _remember(self, run_id: str | None) -> None:
        if run_id and not self._env.store.durable:
            self.used_ids.add(run_id)

    async def _refuse_forgotten(self, run_id: str | None) -> None:
        if run_id in self.used_ids and not await self._env.store.get(run_id):
            raise ConflictError(
                f"run '{run_id}' has already run, and memory no longer holds its result; "
                "set a state_dir to keep every result, or choose another id"
            )

    def _messages(self, history: object, program: PinnedSpecs) -> list[JsonObject]:
        messages = self.admit(history, "history", program)
        if isinstance(messages, list) and all(
            isinstance(m, dict) and "role" in m for m in messages
        ):
            return messages
        raise InvalidInputError([Problem("history: give a list of messages, each with a 'role'")])

    def _new_journal(
        self, run_id: str | None, started: ev.RunStarted, program: PinnedSpecs
    ) -> Journal:
        if run_id is not None and not (
            isinstance(run_id, str) and re.fullmatch(r"[\w@][\w.:@+=-]{0,199}", run_id)
        ):
            raise ConfigError(
                f"{run_id!r} cannot be a run id: use up to 200 letters, digits or _.:@+=-"
            )
        journal = Journal(self._env.store, run_id or secrets.token_hex(8), [])
        journal.add(started)
        journal.add(self._pin(started.path, program))
        return journal

    def _pin(self, path: str, program: PinnedSpecs) -> ev.RunPinned:
        return ev.RunPinned(path, program.specs, program.settings)

    async def _restore(self, state: RunState, *, latest: bool) -> PinnedSpecs:
        program = self._programs.restore(state, latest=latest)
        return await self._in_own_workspace(program, state.started.owner)

    async def _in_own_workspace(self, program: PinnedSpecs, owner: str | None) -> PinnedSpecs:
        """Where `workspace_root` is a function, it names the owner's folder, which is made."""
        if not callable(root := self._env.config.workspace_root):
            return program
        try:
            workspace = Path(await self._env.call_user_code(root, owner)).resolve()
            workspace.mkdir(parents=True, exist_ok=True, mode=0o700)
        except Exception as error:  # the host's code, whose words may not be fit for a caller
            raise ConfigError(f"workspace_root gave no folder: {type(error).__name__}") from error
        return replace(program, workspace=workspace)

    def _halted(self, journal: Journal, reason: Exception) -> Run:
        run = Run(self._env, self._programs, PinnedSpecs(), journal, None)
        run.halt(reason)
        return run

    async def _reopen(self, info: RunInfo) -> Journal | None:
        known, self._just_read = self._just_read, None
        place = info.run_id, info.created_at, info.last_seq
        if known and (known.run_id, known.events[0].ts, len(known.events)) == place:
            return known
        events = await self._env.store.read(info.run_id)
        return (
            Journal(self._env.store, info.run_id, events) if len(events) == info.last_seq else None
        )

    def _set_budget(self, journal: Journal, usual: BudgetLike, given: BudgetLike) -> None:
        """Each figure that is given replaces the usual one."""
        path, budget = journal.state.started.path, figures_of(usual) | figures_of(given)
        if budget != journal.state.decision("budget", {}):
            journal.add(ev.Decided(path, "budget", budget))

    def _require_models(self, program: PinnedSpecs, state: RunState) -> None:
        id = state.started.capability
        self._programs.require_models(program, id, priced="cost" in state.decision("budget", {}))

    async def _launch(
        self,
        program: PinnedSpecs,
        journal: Journal,
        deps: Any,
        announced: int,
        halt: Exception | None = None,
    ) -> bool:
        self._programs.refuse_secrets(program)
        self._require_models(program, journal.state)
        if deps is None:
            deps = self._scheduler.parked_deps.get(journal.run_id)
        if deps is None and (factory := self._env.config.deps_factory):
            try:
                deps = await self._env.call_user_code(
                    factory, journal.state.started.owner, journal.run_id
                )
            except Exception as error:  # the host's code, whose words may not be fit for a caller
                raise ConfigError(f"deps_factory raised {type(error).__name__}") from error
        run = Run(self._env, self._programs, program, journal, deps)
        if halt:
            run.halt(halt)
        return bool(await self._scheduler.launch(run, announced))


def _note_masking(journal: Journal) -> None:
    started = journal.state.started
    if is_masked([started.input, journal.state.decision("history")]):
        journal.add(ev.Decided(started.path, f"{WARNING}input", INPUT_MASKED))


def _check_owner(owner: object) -> None:
    if not isinstance(owner, str | None):
        raise ConfigError(f"an owner is text, not {type(owner).__name__}")


def _go_on(journal: Journal, causes: list[str], *, revised: bool) -> int:
    """Adds the event with which a run goes on. Gives the last `seq` that services have heard."""
    last, path = journal.state.last, journal.state.started.path
    if isinstance(last, ev.RunQueued) and not revised:
        journal.add(ev.RunTaken(path, f"{os.getpid()}@{socket.gethostname()}"))
    else:
        forget = list(dict.fromkeys(causes)) or None
        journal.add(ev.RunResumed(path, _STOPPED_BY.get(last.type, "crash"), forget, revised))
    return last.since if isinstance(last, ev.RunQueued) else last.seq or 0


def _settle(journal: Journal, inbox: list[Mail]) -> None:
    answers = {mail.wait_id: mail for mail in inbox}
    for wait in list(journal.state.open_waits.values()):
        if mail := answers.get(wait.id):
            journal.add(ev.WaitAnswered(wait.path, wait.id, mail.value, mail.by, mail.expired))
        elif wait.kind == "timer" and (wait.due_at or 0) <= time.time():
            journal.add(ev.WaitAnswered(wait.path, wait.id))


def _identity(state: RunState) -> dict[str, object]:
    """What a run must share with the one that it joins."""
    started, settings = state.started, state.settings
    return {
        # As one, so that the message tells nobody which of them another owner's run has.
        "capability, input or owner": canonical(started.data),
        "session": state.decision("session"),
        "mode (real, mock or dry run)": (settings["mode"] == "mock", settings["dry_run"]),
    }


def figures_of(budget: BudgetLike) -> dict[str, float]:
    if not budget:
        return {}
    try:
        return Budget.model_validate(
            budget if isinstance(budget, Budget) else dict(budget)
        ).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise ConfigError(
                f"unknown budget '{key}'{suggest(key, Budget.model_fields)}"
            ) from None
        raise ConfigError(f"budget '{key}': {fault['msg'].lower()}") from None
