"""The façade that hosts embed. It holds no logic: each verb hands over to the part that does."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from capability_runtime.assembly import assemble
from capability_runtime.config import FilePath, RuntimeConfig
from capability_runtime.errors import ConfigError, Problem
from capability_runtime.execution.driving.handle import RunHandle, check_watching, tied_to
from capability_runtime.execution.driving.launcher import BudgetLike, Revision
from capability_runtime.execution.driving.lifetime import Lifetime
from capability_runtime.journal.state import RunState
from capability_runtime.protocol.events import Event, Level
from capability_runtime.protocol.store import RunInfo
from capability_runtime.registry.descriptor import CapabilityDescriptor, describe, matching
from capability_runtime.services.exports import exporter
from capability_runtime.services.sessions.names import check_session_name
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import (
    CapabilityResult,
    CapabilityStatus,
    NodeReport,
    Wait,
    status_named,
)
from capability_runtime.specs.values import JsonObject
from capability_runtime.views.report import report_of


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`, `run_sync`, `run_stream` and `start`."""

    run_id: str | None
    session: str | None
    owner: str | None
    deps: Any
    history: Sequence[Mapping[str, Any]] | None
    budget: BudgetLike


class ResumeOptions(TypedDict, total=False):
    """The keyword arguments of `resume`."""

    latest: bool
    retry_failed: bool
    budget: BudgetLike
    deps: Any
    owner: OwnerFilter


class Runtime:
    """Registers capabilities and runs them.

    It works without `async with`, but then opens and closes its connections for each call.
    Leaving `async with` suspends unfinished runs. Wherever `owner` is given, the runs of other
    owners are not found; `owner=None` finds only the runs that have no owner.
    """

    def __init__(self, config: RuntimeConfig | None = None) -> None:
        self.config = config or RuntimeConfig()
        parts = assemble(self.config)
        self.sessions, self.skills = parts.sessions, parts.skills
        self._control, self._recovery = parts.control, parts.recovery
        self._retention = parts.retention
        self._registry, self._store = parts.host.registry, parts.host.store
        self._in_use = self._control.scheduler.in_use
        self._lifetime = Lifetime(self._control.scheduler, self._recovery)
        parts.host.stragglers.on_result = lambda thread: self._lifetime.finish_later(
            thread.loop, partial(self._control.settle_doubt, thread)
        )
        self.register(*self.config.custom_tools)

    async def __aenter__(self) -> Self:
        self._lifetime.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._lifetime.close()

    # The registry

    def register(self, *specs: object, override: bool = False) -> None:
        """Adds specs and functions. A second one with the same id needs `override`."""
        self._registry.register(specs, override=override)

    def load(self, path: FilePath, *, override: bool = False) -> list[str]:
        """Adds a manifest and returns its ids, or raises `ManifestError` and adds nothing.

        A call to something that is not registered yet is left to `validate` and to each run.
        """
        strict = self.config.preflight_mode == "error"
        return self._registry.load(Path(path), strict=strict, override=override)

    def validate(self) -> list[Problem]:
        """Everything that the check finds in all that is registered."""
        return self._registry.check(self._registry.entries.capabilities.values())

    def list_capabilities(
        self, *, kind: str | None = None, tags: Iterable[str] = (), visibility: str | None = None
    ) -> list[CapabilityDescriptor]:
        """In the order of registration. With `tags`, only those that have them all."""
        known = map(describe, self._registry.entries.capabilities.values())
        return matching(known, kind, tags, visibility)

    def describe(self, id: str) -> CapabilityDescriptor:
        return describe(self._registry.get(id))

    def graph(self, id: str | None = None) -> str:
        """A Mermaid flowchart of one capability and all that it calls, or of everything."""
        from capability_runtime.registry.graph import mermaid

        return mermaid(self._registry, id)

    @staticmethod
    def manifest_schema() -> JsonObject:
        """A JSON Schema of manifests, with which an editor completes and checks them."""
        from capability_runtime.registry.editor_schema import manifest_schema

        return manifest_schema()

    def read_input(
        self, id: str, source: FilePath | bytes | None = None, pairs: Sequence[str] = ()
    ) -> JsonObject:
        """An input from a JSON or YAML file (or its bytes) and `key=value` texts, checked."""
        from capability_runtime.registry.inputs import read_input  # YAML is slow to import

        file = source if isinstance(source, bytes | None) else Path(source)
        return read_input(self._registry.get(id), file, pairs, self.config.limits)

    def check_input(self, id: str, input: object) -> None:
        """Raises `InvalidInputError` for an input that a run would fail on."""
        self._control.launcher.check_input(id, input)

    # Running

    async def start(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> RunHandle:
        """Starts a run and returns at once. A known `run_id` joins that run."""
        if (session := options.get("session")) is not None:
            check_session_name(session)
        owner = options.get("owner")
        async with self._in_use():
            if run_id := await self._control.launcher.start(id, input, **options):
                return RunHandle(self._control, run_id, owner, take_over=True)
            return await self._join(str(options.get("run_id")), owner, options.get("deps"))

    async def run(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        """Runs until it ends or parks. What goes wrong inside is a result, not an exception."""
        return await (await self.start(id, input, **options)).result()

    def run_sync(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        """`run`, for code that is not async. Any number of threads may call it."""
        return self._lifetime.call_from_thread(partial(self.run, id, input, **options))

    async def run_stream(
        self, id: str, input: object = None, *, level: Level = "raw", **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event | CapabilityResult]:
        """The run's events, and then its result. Leaving early cancels the run."""
        async with aclosing(tied_to(await self.start(id, input, **options), level)) as items:
            async for item in items:
                yield item

    async def attach(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RunHandle:
        """A handle that watches a run, wherever it is driven, and never drives it."""
        async with self._in_use():
            await self._control.find(run_id, owner)
        return RunHandle(self._control, run_id, owner, take_over=False)

    async def answer(
        self,
        run_id: str,
        wait_id: str,
        value: object,
        *,
        by: str | None = None,
        owner: OwnerFilter = ANY_OWNER,
        deps: Any = None,
        resume: bool = True,
    ) -> RunHandle:
        """Records an answer and wakes the run. With `resume=False`, another process must."""
        async with self._in_use():
            info = await self._control.find(run_id, owner)
            await self._control.answer(info, wait_id, value, by, resume=resume, deps=deps)
            return await (
                self._join(run_id, owner, deps) if resume else self.attach(run_id, owner=owner)
            )

    async def wake(
        self,
        run_id: str,
        *,
        latest: bool = False,
        retry_failed: bool = False,
        budget: BudgetLike = None,
        deps: Any = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> RunHandle:
        """`resume`, returning as soon as the run has been taken up."""
        revision = Revision(latest, retry_failed, budget)
        async with self._in_use():
            info = await self._control.find(run_id, owner)
            await self._control.resume(info, deps, revision)
            return RunHandle(self._control, run_id, owner, take_over=True, deps=deps)

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> CapabilityResult:
        """Drives a parked, interrupted or failed run on, or follows the process that does."""
        async with self._in_use():
            return await (await self.wake(run_id, **options)).result()

    async def cancel(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """Stops a run, whichever process drives it, and returns once it has ended."""
        return await (await self.attach(run_id, owner=owner)).cancel()

    async def fork(
        self,
        run_id: str,
        *,
        step: str,
        input: object = None,
        new_run_id: str | None = None,
        budget: BudgetLike = None,
        deps: Any = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> RunHandle:
        """Starts a new run on today's specs, which reuses what had ended before `step` began."""
        async with self._in_use():
            await self._control.find(run_id, owner)
            forked = await self._control.launcher.fork(
                run_id, step, input=input, run_id=new_run_id, deps=deps, budget=budget
            )
            return RunHandle(self._control, forked, owner, take_over=True)

    async def recover(self, *, owner: OwnerFilter = ANY_OWNER) -> list[RunHandle]:
        """Takes up interrupted runs, answered waits and due timers: now, and while it is open."""
        async with self._in_use():
            taken = await self._recovery.recover(owner)
        self._lifetime.keep_recovering(owner)
        return [RunHandle(self._control, run_id, owner, take_over=True) for run_id in taken]

    async def advance(self, run_id: str, *, give_up: bool = False) -> float | None:
        """A worker's verb: drives a run here until it stops, if it can move.

        Gives the seconds after which to call again, or `None` if only someone's act can move it.
        What keeps it from running here is raised, or with `give_up` fails the run.
        """
        async with self._in_use():
            return await self._recovery.advance(run_id, give_up=give_up)

    async def drain(self, seconds: float) -> None:
        """Lets the runs here go on for half that time, and then suspends them.

        A function that is not idempotent has the other half to finish in.
        """
        await self._control.scheduler.drain(seconds)

    async def _join(self, run_id: str, owner: OwnerFilter, deps: Any) -> RunHandle:
        await self._control.wake(run_id, deps, owner)
        return RunHandle(self._control, run_id, owner, take_over=True, deps=deps)

    # What is stored

    async def runs(
        self,
        *,
        owner: OwnerFilter = ANY_OWNER,
        status: CapabilityStatus | str | None = None,
        capability: str | None = None,
        prefix: str = "",
        warnings: bool | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """List runs, the newest first.

        `prefix` is how their ids begin. `warnings=True` finds only the runs that have warnings,
        and `warnings=False` only those that have none.
        """
        wanted = status_named(status)
        if limit is not None and not (type(limit) is int and limit >= 0):
            raise ConfigError("limit must be a whole number, 0 or more")
        if not isinstance(warnings, bool | None):
            raise ConfigError("warnings must be True, False or None")
        # A host's own store needs to know this filter only if the host uses it.
        extra: dict[str, Any] = {} if warnings is None else {"warnings": warnings}
        async with self._in_use():
            return await self._store.runs(
                owner=owner,
                status=wanted,
                capability=capability,
                prefix=prefix,
                limit=limit,
                **extra,
            )

    async def waits(
        self, run_id: str | None = None, *, owner: OwnerFilter = ANY_OWNER
    ) -> list[Wait]:
        """The open waits of one run, or of all."""
        async with self._in_use():
            if run_id is not None:
                await self._control.find(run_id, owner)
            return [it.to_wait() for it in await self._store.waits(owner=owner, run_id=run_id)]

    async def info(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
        """One run's line of `runs`."""
        async with self._in_use():
            return await self._control.find(run_id, owner)

    async def events(
        self, run_id: str, *, after: int = 0, owner: OwnerFilter = ANY_OWNER
    ) -> list[Event]:
        """Those that are stored now. A handle's `events` also follows the run."""
        check_watching(after)
        return [event.copy() for event in await self._events(run_id, owner, after)]

    async def result(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """How a run stands now, without waiting for it."""
        async with self._in_use():
            return await self._control.result(run_id, owner)

    async def report(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> NodeReport:
        return report_of(await self._events(run_id, owner))

    async def manifests(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> list[Path]:
        """The manifests that were loaded when the run started, or last took `latest` specs."""
        return list(map(Path, RunState(await self._events(run_id, owner)).settings["manifests"]))

    async def export(
        self,
        run_id: str,
        path: FilePath,
        *,
        format: str = "recording",
        owner: OwnerFilter = ANY_OWNER,
    ) -> None:
        """Writes a run as a `recording` or `atif` file, or as `trajectory` folders under `path`."""
        await asyncio.to_thread(exporter(format), await self._events(run_id, owner), Path(path))

    async def delete(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> None:
        """Remove a run that nobody is driving, with its learning runs and trajectories.

        Its forks lose nothing.
        """
        async with self._in_use():
            await self._retention.delete(await self._control.find(run_id, owner))

    async def prune(self, *, older_than_s: float, owner: OwnerFilter = ANY_OWNER) -> list[str]:
        """Removes the runs that ended at least that long ago, and returns their ids."""
        async with self._in_use():
            return await self._retention.prune(time.time() - older_than_s, owner)

    async def erase(self, *, owner: str | None) -> None:
        """Remove all that is kept for one owner: runs, sessions, skills and trajectories.

        Their unfinished runs are cancelled first. `None` erases what has no owner.
        """
        if not isinstance(owner, str | None):
            raise ConfigError("erase takes the name of one owner")
        async with self._in_use():
            await self._retention.erase(owner)

    async def _events(self, run_id: str, owner: OwnerFilter, after: int = 0) -> list[Event]:
        async with self._in_use():
            await self._control.find(run_id, owner)
            return await self._store.read(run_id, after)
