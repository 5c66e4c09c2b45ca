"""The verbs of `Runtime`, each as a request."""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, Self, Unpack
from urllib.parse import quote

from capability_runtime.config import FilePath
from capability_runtime.errors import CapabilityNotFoundError, ConfigError, NotFoundError, suggest
from capability_runtime.execution.driving.handle import check_watching, tied_to
from capability_runtime.execution.driving.launcher import BudgetLike, figures_of
from capability_runtime.execution.driving.lifetime import require_no_loop
from capability_runtime.journal.recording import write_text
from capability_runtime.log import log
from capability_runtime.protocol.events import Event, Level
from capability_runtime.protocol.store import RunInfo
from capability_runtime.registry.descriptor import CapabilityDescriptor, matching
from capability_runtime.runtime import ResumeOptions, RunOptions, Runtime
from capability_runtime.server.client.connection import Connection, build, info_from, result_from
from capability_runtime.server.client.services import RemoteSessions, RemoteSkills
from capability_runtime.services.exports import exporter
from capability_runtime.services.ui import event_from_dict
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import (
    PENDING,
    RUNNING,
    CapabilityResult,
    CapabilityStatus,
    NodeReport,
    Wait,
    status_named,
)

_PAST_THE_END = 2**31 - 1


class RemoteHandle:
    """As `RunHandle`."""

    def __init__(self, server: Connection, run_id: str, owner: OwnerFilter) -> None:
        if not run_id.strip(".") or "/" in run_id:  # as a URL, it would lead somewhere else
            raise NotFoundError(f"there is no run '{run_id}'")
        self.run_id, self.route = run_id, f"runs/{quote(run_id, safe='')}"
        self._server, self._owner = server, owner

    def __repr__(self) -> str:
        return f"RemoteHandle({self.run_id!r})"

    def events(
        self, after: int = 0, level: Level = "raw", *, through_waits: bool = False
    ) -> AsyncGenerator[Event]:
        return self.read(after, level, through_waits=through_waits)

    async def result(self) -> CapabilityResult:
        before = None
        while True:
            async for _ in self.events(_PAST_THE_END, "lite"):
                pass
            result = await self.standing()
            if result.status is not RUNNING and (result.status is not PENDING or result.waits):
                return result
            # It was woken between the two requests, or else nobody is going to drive it.
            if before == (
                before := await self._server.get(f"{self.route}/info", owner=self._owner)
            ):
                return result

    async def cancel(self) -> CapabilityResult:
        return result_from(await self._server.post(f"{self.route}/cancel", self._owner))

    async def standing(self) -> CapabilityResult:
        return result_from(await self._server.get(self.route, owner=self._owner))

    async def read(self, after: int, level: Level, **how: Any) -> AsyncGenerator[Event]:
        check_watching(after, level)
        route = f"{self.route}/events"
        lines = self._server.stream(route, after, level=level, owner=self._owner, **how)
        async with aclosing(lines):
            async for line in lines:
                if event := event_from_dict(line):
                    yield event


class RemoteRuntime:
    """Stands where a `Runtime` stood, and raises the same errors.

    A server that has answered once, and then does not, is waited for up to `patience_s`.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        patience_s: float = 30.0,
    ) -> None:
        token = (token or os.environ.get("CAPRT_TOKEN", "")).strip()
        bearer = {"authorization": f"Bearer {token}"} if token else {}
        self._address = url, {**bearer, **(headers or {})}, patience_s
        self._server, self._declared = Connection(*self._address), Runtime()
        self.sessions, self.skills = RemoteSessions(self._server), RemoteSkills(self._server)

    async def __aenter__(self) -> Self:
        await self._server.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._server.close()

    # The registry

    def register(self, *specs: object, override: bool = False) -> None:
        """No code is sent. This only makes sure that the server has the public ones."""
        self._declared.register(*specs, override=override)
        self._require_declared()

    def load(self, path: FilePath, *, override: bool = False) -> list[str]:
        """As `register`, for a manifest."""
        ids = self._declared.load(path, override=override)
        self._require_declared()
        return ids

    def list_capabilities(
        self, *, kind: str | None = None, tags: Iterable[str] = (), visibility: str | None = None
    ) -> list[CapabilityDescriptor]:
        served = self._server.get_blocking("capabilities")
        return matching((build(CapabilityDescriptor, it) for it in served), kind, tags, visibility)

    def describe(self, id: str) -> CapabilityDescriptor:
        served = {it.id: it for it in self.list_capabilities()}
        if id not in served:
            raise CapabilityNotFoundError(f"unknown capability '{id}'{suggest(id, served)}")
        return served[id]

    def _require_declared(self) -> None:
        served = {it.id for it in self.list_capabilities()}
        declared = self._declared.list_capabilities(visibility="public")
        if missing := [it.id for it in declared if it.id not in served]:
            raise CapabilityNotFoundError(
                f"the server does not have {', '.join(missing)}; register or load that there"
            )

    # Running

    async def start(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> RemoteHandle:
        body = {"capability": id, "input": input, "check_input": False, **options}
        if body.get("run_id") is None:
            body["run_id"] = secrets.token_hex(8)  # so that the request is safe to repeat
        if body.get("owner") is None:  # the server's `owner` hook, if it has one, names the owner
            body["owner"] = ANY_OWNER
        return await self._post("runs", **body)

    async def run(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        return await (await self.start(id, input, **options)).result()

    def run_sync(
        self, id: str, input: object = None, **options: Unpack[RunOptions]
    ) -> CapabilityResult:
        require_no_loop()
        url, headers, patience_s = self._address
        own = RemoteRuntime(url, headers=headers, patience_s=patience_s)  # for a loop of its own
        return asyncio.run(own.run(id, input, **options))

    async def run_stream(
        self, id: str, input: object = None, *, level: Level = "raw", **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event | CapabilityResult]:
        async with aclosing(tied_to(await self.start(id, input, **options), level)) as items:
            async for item in items:
                yield item

    async def attach(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RemoteHandle:
        return self._run((await self.info(run_id, owner=owner)).run_id, owner)

    async def answer(
        self,
        run_id: str,
        wait_id: str,
        value: object,
        *,
        by: str | None = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> RemoteHandle:
        route = f"{self._run(run_id, owner).route}/answers"
        return await self._post(route, owner=owner, wait_id=wait_id, value=value, by=by)

    async def wake(self, run_id: str, **options: Unpack[ResumeOptions]) -> RemoteHandle:
        return await self._post(f"{self._run(run_id, ANY_OWNER).route}/resume", **options)

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> CapabilityResult:
        return await (await self.wake(run_id, **options)).result()

    async def cancel(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        return await self._run(run_id, owner).cancel()

    async def fork(
        self,
        run_id: str,
        *,
        step: str,
        input: object = None,
        new_run_id: str | None = None,
        budget: BudgetLike = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> RemoteHandle:
        how = {"step": step, "input": input, "run_id": new_run_id, "budget": budget}
        return await self._post(f"{self._run(run_id, owner).route}/fork", owner=owner, **how)

    async def recover(self, *, owner: OwnerFilter = ANY_OWNER) -> list[RemoteHandle]:
        """The server does that for every owner all the time, so nothing is left to take up."""
        return []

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
        which = {
            "owner": owner,
            "status": status_named(status),
            "capability": capability,
            "prefix": prefix,
            "warnings": warnings,
        }
        found = await self._server.get("runs", **which, limit=2**31 - 1 if limit is None else limit)
        return [info_from(it) for it in found]

    async def waits(
        self, run_id: str | None = None, *, owner: OwnerFilter = ANY_OWNER
    ) -> list[Wait]:
        found = await self._server.get("waits", run_id=run_id, owner=owner)
        return [build(Wait, it) for it in found]

    async def info(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> RunInfo:
        route = f"{self._run(run_id, owner).route}/info"
        return info_from(await self._server.get(route, owner=owner))

    async def events(
        self, run_id: str, *, after: int = 0, owner: OwnerFilter = ANY_OWNER
    ) -> list[Event]:
        return [it async for it in self._run(run_id, owner).read(after, "raw", follow=False)]

    async def result(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> CapabilityResult:
        return await self._run(run_id, owner).standing()

    async def report(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> NodeReport:
        report = (await self.result(run_id, owner=owner)).node_report
        assert report
        return report

    async def export(
        self,
        run_id: str,
        path: FilePath,
        *,
        format: str = "recording",
        owner: OwnerFilter = ANY_OWNER,
    ) -> None:
        """A recording names its manifest as if it lay beside it."""
        if format == "recording":
            route = f"{self._run(run_id, owner).route}/recording"
            reply = await self._server.send("GET", route, {"owner": owner})
            await asyncio.to_thread(write_text, reply.content.decode(), Path(path))
        else:
            write = exporter(format)
            await asyncio.to_thread(write, await self.events(run_id, owner=owner), Path(path))

    async def delete(self, run_id: str, *, owner: OwnerFilter = ANY_OWNER) -> None:
        await self._server.send("DELETE", self._run(run_id, owner).route, {"owner": owner})

    async def prune(self, *, older_than_s: float, owner: OwnerFilter = ANY_OWNER) -> list[str]:
        return list(await self._server.post("prune", owner, older_than_s=older_than_s))

    async def erase(self, *, owner: str | None) -> None:
        if not isinstance(owner, str | None):
            raise ConfigError("erase takes the name of one owner")
        await self._server.send("POST", "erase", {}, {"owner": owner})

    def _run(self, run_id: str, owner: OwnerFilter) -> RemoteHandle:
        return RemoteHandle(self._server, run_id, owner)

    async def _post(self, route: str, /, **body: Any) -> RemoteHandle:
        if body.pop("deps", None) is not None:
            raise ConfigError("`deps` cannot cross to a server; give its runtime a deps_factory")
        if "budget" in body:
            body["budget"] = figures_of(body["budget"]) or None
        owner = body.pop("owner", ANY_OWNER)
        accepted = await self._server.post(route, owner, **body)
        for warning in accepted.get("warnings", ()):
            log("warning", "request.unused", run_id=accepted["run_id"], warning=warning)
        return self._run(accepted["run_id"], owner)
