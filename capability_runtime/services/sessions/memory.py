"""Sessions that last as long as their process."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from capability_runtime.protocol.sessions import (
    OPENING_LINES,
    SessionKey,
    SessionLines,
    StoredSession,
)
from capability_runtime.services.sessions.queues import Queues
from capability_runtime.specs.values import JsonObject, clone


@dataclass(eq=False)
class _Log:
    entries: list[JsonObject] = field(default_factory=list)
    updated_at: float = 0.0


class MemorySessionStore:
    def __init__(self) -> None:
        self._logs: dict[SessionKey, _Log] = {}
        self._queues = Queues()

    async def lock(self, key: SessionKey) -> None:
        await self._queues.enter(key)

    async def unlock(self, key: SessionKey) -> None:
        self._queues.leave(key)

    async def read(self, key: SessionKey, cursor: object = None) -> SessionLines | None:
        if not (log := self._logs.get(key)):
            return None
        start = cursor[1] if isinstance(cursor, tuple) and cursor[0] is log else 0
        lines = list(enumerate(map(clone, log.entries[start:]), start + 1))
        return SessionLines(lines, (log, len(log.entries)), not start, key.id)

    async def append(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        log = self._logs[key] = self._logs.pop(key, _Log())  # so the newest is the last
        log.entries += map(clone, entries)
        log.updated_at = time.time()

    async def replace(self, key: SessionKey, entries: Sequence[JsonObject]) -> str | None:
        await self.delete(key)
        await self.append(key, entries)
        return None

    async def delete(self, key: SessionKey) -> None:
        self._logs.pop(key, None)

    async def sessions(self, workspace: str, owner: str | None = None) -> list[StoredSession]:
        return [
            StoredSession(key, log.updated_at, clone(log.entries[:OPENING_LINES]))
            for key, log in reversed(self._logs.items())
            if key.workspace == workspace and owner in (None, key.owner)
        ]
