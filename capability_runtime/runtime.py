"""The class that hosts embed. Each method hands over to the part that does the work."""

import asyncio
import time
import weakref
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from capability_runtime.assembly import assemble
from capability_runtime.config import FilePath, RuntimeConfig
from capability_runtime.errors import ConfigError, ConflictError, Problem
from capability_runtime.journal.state import RunState
from capability_runtime.protocol.events import Event, Level
from capability_runtime.protocol.runs import (
    BudgetLike,
    ResumeOptions,
    RunOptions,
    check_watching,
    stream_and_cancel_on_exit,
)
from capability_runtime.protocol.store import RunInfo
from capability_runtime.registry.capability import CapabilityDescriptor, describe, matching
from capability_runtime.scheduling.factory import ResumeOverrides
from capability_runtime.scheduling.handle import RunHandle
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


class Runtime:
    """Registers capabilities and runs them.

    It works without `async with`, but then opens and closes its connections for each call.
    Leaving `async with` suspends unfinished runs. Wherever `owner` is given, the runs of other
    owners are not found; `owner=None` finds only the runs that have no owner.
    """

    def __init__(self, config: RuntimeConfig | None = None) -> None:
        """Make a runtime. It opens no file and no connection until one is needed."""
        self.config = config or RuntimeConfig()
        """The settings that it was made with."""
        parts = assemble(self.config)
        self.sessions = parts.sessions
        """Lists, reads and changes the stored conversations."""
        self.skills = parts.skills
        """Lists, approves and audits the skills."""
        self._manager, self._retention = parts.manager, parts.retention
        self._registry, self._store = parts.env.registry, parts.env.store
        self._in_use = self._manager.lifetime.in_use
        self.register(*self.config.custom_tools)

    async def __aenter__(self) -> Self:
        self._manager.lifetime.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._manager.lifetime.close(self._manager.stop_runs)

    # The registry

    def register(self, *specs: object, override: bool = False) -> None:
        """Add specs and functions. Replacing one that has the same id needs `override`."""
        self._registry.register(specs, override=override)

    def load(self, path: FilePath, *, override: bool = False) -> list[str]:
        """Add a manifest and return its ids, or raise `ManifestError` and add nothing.

        A call to something that is not registered yet is left to `validate` and to each run.
        Replacing a capability that has the same id needs `override`.
        """
        strict = self.config.preflight_mode == "error"
        return self._registry.load(Path(path), strict=strict, override=override)

    def validate(self) -> list[Problem]:
        """Check everything that is registered, and return the problems."""
        return self._registry.check(self._registry.entries.capabilities.values())

    def list_capabilities(
        self, *, kind: str | None = None, tags: Iterable[str] = (), visibility: str | None = None
    ) -> list[CapabilityDescriptor]:
        """List capabilities in the order of registration. With `tags`, each must have them all."""
        known = map(describe, self._registry.entries.capabilities.values())
        return matching(known, kind, tags, visibility)

    def describe(self, id: str) -> CapabilityDescriptor:
        """Return a capability's description, schemas and callees."""
        return describe(self._registry.get(id))

    def graph(self, id: str | None = None) -> str:
        """Return a Mermaid flowchart of one capability and all that it calls, or of everything."""
        from capability_runtime.registry.graph import mermaid

        return mermaid(self._registry, id)

    @staticmethod
    def manifest_schema() -> JsonObject:
        """Return the JSON Schema of manifests, with which an editor completes and checks them."""
        from capability_runtime.registry.editor_schema import manifest_schema

        return manifest_schema()

    def read_input(
        self, id: str, source: FilePath | bytes | None = None, pairs: Sequence[str] = ()
    ) -> JsonObject:
        """Read and check an input for the capability `id`.

        `source` is a JSON or YAML file, or its bytes. `pairs` are `key=value` texts, which win.
        """
        from capability_runtime.registry.inputs import read_input  # YAML is slow to import

        file = source if isinstance(source, bytes | None) else Path(source)
        return read_input(self._registry.get(id), file, pairs, self.config.limits)

    def check_input(self, id: str, input: object) -> None:
        """Raise `InvalidInputError` for an input that a run would fail on."""
        self._manager.factory.check_input(id, input)

    # Running

    async def start(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> RunHandle:
        """Start a run of the capability `id`, and return its handle at once.

        `input` is an object, or text as short for `{"message": text}`. `RunOptions` describes the
        keyword arguments.
        """
        if (session := options.get("session")) is not None:
            check_session_name(session)
        wanted: dict[str, Any] = {**options}
        owner, deps = options.get("owner"), wanted.pop("deps", None)
        async with self._in_use():
            launch = await self._manager.factory.new_run(id, input, **wanted)
            run_id = launch.journal.run_id
            if await self._manager.start(launch, deps, is_named=run_id == options.get("run_id")):
                return RunHandle(self._manager, run_id, owner, take_over=True)
            await self._manager.require_same(launch)
            return await self._join(run_id, owner, deps)

    async def run(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        """Run the capability `id` until it ends or parks, with the arguments of `start`.

        What goes wrong inside the run is a failed result, and not an exception.
        """
        return await (await self.start(id, input, **options)).result()

    def run_sync(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        """Do what `run` does, from code that is not async. Any number of threads may call it."""
        return self._manager.lifetime.call_from_thread(partial(self.run, id, input, **options))

    def run_stream(
        self, id: str, input: object = None, *, level: Level = "raw", **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event | CapabilityResult]:
        """Yield a new run's events and then its result. Leaving early cancels the run.

        `level` is `lite`, `ui` or `raw`, from the fewest events to all of them.
        """

        async def stream() -> AsyncGenerator[Event | CapabilityResult]:
            handle = await self.start(id, input, **options)
            self._manager.streams[handle.run_id] = reference
            try:
                async with aclosing(stream_and_cancel_on_exit(handle, level)) as items:
                    async for item in items:
                        yield item
            finally:
                self._manager.streams.pop(handle.run_id, None)

        generator = stream()
        reference: weakref.ref[Any] = weakref.ref(generator)
        return generator

    async def attach(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RunHandle:
        """Return a handle that follows a run in any process, and never executes it."""
        async with self._in_use():
            await self._manager.find(run_id, owner)
        return RunHandle(self._manager, run_id, owner, take_over=False)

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
        """Answer a wait, and resume the run.

        `by` names who answered, for the journal. With `resume=False` the answer is only stored,
        and another process must resume the run.
        """
        async with self._in_use():
            info = await self._manager.find(run_id, owner)
            await self._manager.answer(info, wait_id, value, by, resume=resume, deps=deps)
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
        """Do what `resume` does, but return a handle as soon as the run is going."""
        overrides = ResumeOverrides(latest, retry_failed, budget)
        async with self._in_use():
            info = await self._manager.find(run_id, owner)
            await self._manager.resume(info, deps, overrides)
            return RunHandle(self._manager, run_id, owner, take_over=True, deps=deps)

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> CapabilityResult:
        """Go on with a parked, interrupted or failed run, or follow the process that does.

        `ResumeOptions` describes the keyword arguments.
        """
        async with self._in_use():
            return await (await self.wake(run_id, **options)).result()

    async def cancel(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """Stop a run, whichever process executes it, and return once it has ended."""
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
        """Start a new run on today's specs, which reuses what had ended before `step` began.

        `input` replaces the old run's input, and `new_run_id` names the new run.
        """
        async with self._in_use():
            await self._manager.find(run_id, owner)
            launch = await self._manager.factory.fork(
                run_id, step, input=input, run_id=new_run_id, budget=budget
            )
            if not await self._manager.start(launch, deps, is_named=bool(new_run_id)):
                raise ConflictError(f"run id '{new_run_id}' is taken; choose another")
            return RunHandle(self._manager, launch.journal.run_id, owner, take_over=True)

    async def recover(self, *, owner: OwnerFilter = ANY_OWNER) -> list[RunHandle]:
        """Resume the runs that were interrupted, have been answered or have a timer that is due.

        Inside `async with`, it keeps doing so until the runtime closes.
        """
        async with self._in_use():
            taken = await self._manager.recover(owner)
        return [RunHandle(self._manager, run_id, owner, take_over=True) for run_id in taken]

    async def advance(self, run_id: str, *, give_up: bool = False) -> float | None:
        """Execute a run in this process until it stops, if it can move. Workers call this.

        Return the seconds after which to call again, or `None` if only a person can move the run.
        What keeps it from running here is raised, or with `give_up` fails the run.
        """
        async with self._in_use():
            return await self._manager.advance(run_id, give_up=give_up)

    async def drain(self, seconds: float) -> None:
        """Let the runs in this process go on for half of `seconds`, and then suspend them.

        A function that is not idempotent has the other half to finish in.
        """
        await self._manager.local.drain(seconds)

    async def _join(self, run_id: str, owner: OwnerFilter, deps: Any) -> RunHandle:
        await self._manager.wake(run_id, deps, owner)
        return RunHandle(self._manager, run_id, owner, take_over=True, deps=deps)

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
        """List the open waits of one run, or of all."""
        async with self._in_use():
            if run_id is not None:
                await self._manager.find(run_id, owner)
            return [wait.to_wait() for wait in await self._store.waits(owner=owner, run_id=run_id)]

    async def info(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
        """Return what `runs` lists for one run."""
        async with self._in_use():
            return await self._manager.find(run_id, owner)

    async def events(
        self, run_id: str, *, after: int = 0, owner: OwnerFilter = ANY_OWNER
    ) -> list[Event]:
        """Return the events that are stored now, from after the `seq` given as `after`."""
        check_watching(after)
        return [event.copy() for event in await self._events(run_id, owner, after)]

    async def result(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        """Return how a run stands now, without waiting for it."""
        async with self._in_use():
            return await self._manager.result(run_id, owner)

    async def report(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> NodeReport:
        """Return a run's calls, tools and usage, as derived from its journal."""
        return report_of(await self._events(run_id, owner))

    async def manifests(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> list[Path]:
        """List the manifests that were loaded when the run started, or last took `latest` specs."""
        return list(map(Path, RunState(await self._events(run_id, owner)).settings["manifests"]))

    async def export(
        self,
        run_id: str,
        path: FilePath,
        *,
        format: str = "recording",
        owner: OwnerFilter = ANY_OWNER,
    ) -> None:
        """Write a run as a `recording` or `atif` file, or as `trajectory` folders under `path`."""
        await asyncio.to_thread(exporter(format), await self._events(run_id, owner), Path(path))

    async def delete(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> None:
        """Remove a run that nobody is driving, with its learning runs and trajectories.

        Its forks lose nothing.
        """
        async with self._in_use():
            await self._retention.delete(await self._manager.find(run_id, owner))

    async def prune(self, *, older_than_s: float, owner: OwnerFilter = ANY_OWNER) -> list[str]:
        """Remove the runs that ended at least `older_than_s` seconds ago, and return their ids."""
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
            await self._manager.find(run_id, owner)
            return await self._store.read(run_id, after)
