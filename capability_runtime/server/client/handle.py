"""A host's grip on one run of a server."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from capability_runtime.errors import NotFoundError
from capability_runtime.execution.driving.handle import check_watching
from capability_runtime.protocol.events import Event, Level
from capability_runtime.server.client.connection import Connection
from capability_runtime.server.client.decoding import result_from
from capability_runtime.services.ui import event_from_dict
from capability_runtime.specs.owners import OwnerFilter
from capability_runtime.specs.results import PENDING, RUNNING, CapabilityResult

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
