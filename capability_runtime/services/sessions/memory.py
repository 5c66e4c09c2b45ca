"""Sessions that last as long as their process, or until newer ones need the memory."""

import json
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from capability_runtime.errors import StoreError
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.sessions import (
    OPENING_LINES,
    SessionKey,
    SessionLines,
    StoredSession,
)
from capability_runtime.services.sessions.queues import Queues
from capability_runtime.specs.limits import MIB
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.values import JsonObject, encode

MAX_SESSIONS = 10_000
MAX_CHARS = 64 * MIB
MAX_EVICTED = 1_000_000


class SessionEvictedError(StoreError):
    """A session was dropped from memory, so its conversation cannot go on."""


@dataclass(eq=False)
class _Log:
    lines: list[str] = field(default_factory=list)
    updated_at: float = 0.0


class MemorySessionStore:
    """Past its limits, it evicts the sessions that were written longest ago and are not locked.

    Reading an evicted session raises `SessionEvictedError` until that session is deleted.
    """

    def __init__(self) -> None:
        self._logs: dict[SessionKey, _Log] = {}
        self._chars = 0
        self._evicted: set[int] = set()
        self._workspaces: set[str] = set()
        self._locked: set[SessionKey] = set()
        self._queues = Queues()
        self._reset_locks()
        after_fork(self._reset_locks)

    def _reset_locks(self) -> None:
        self._changing = threading.RLock()  # callers may be on several event loops

    async def lock(self, key: SessionKey) -> None:
        await self._queues.enter(key)
        self._locked.add(key)

    async def unlock(self, key: SessionKey) -> None:
        self._locked.discard(key)
        self._evict()
        self._queues.leave(key)

    async def read(self, key: SessionKey, cursor: object = None) -> SessionLines | None:
        if not (log := self._logs.get(key)):
            self._refuse_if_evicted(key)
            return None
        start = cursor[1] if isinstance(cursor, tuple) and cursor[0] is log else 0
        lines = list(enumerate(map(json.loads, log.lines[start:]), start + 1))
        return SessionLines(lines, (log, start + len(lines)), not start, key.id)

    async def append(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        lines = list(map(encode, entries))
        with self._changing:
            log = self._logs[key] = self._logs.pop(key, _Log())  # so the newest is the last
            log.lines += lines
            log.updated_at = time.time()
            self._chars += sum(map(len, lines))
            self._workspaces.add(key.workspace)

    async def replace(self, key: SessionKey, entries: Sequence[JsonObject]) -> str | None:
        await self.delete(key)
        await self.append(key, entries)
        return None

    async def delete(self, key: SessionKey) -> None:
        with self._changing:
            self._remove(key)
            self._evicted.discard(_tombstone(key))

    async def sessions(self, workspace: str, owner: OwnerFilter = ANY_OWNER) -> list[StoredSession]:
        with self._changing:
            return [
                StoredSession(key, log.updated_at, list(map(json.loads, log.lines[:OPENING_LINES])))
                for key, log in reversed(self._logs.items())
                if key.workspace == workspace and owner in (ANY_OWNER, key.owner)
            ]

    async def workspaces(self) -> list[str]:
        return sorted(self._workspaces)

    async def find(self, key: SessionKey) -> list[SessionKey]:
        with self._changing:
            keys = (SessionKey(workspace, key.owner, key.id) for workspace in self._workspaces)
            found = [key for key in keys if key in self._logs or _tombstone(key) in self._evicted]
            return sorted(found, key=lambda key: -self._logs.get(key, _Log()).updated_at)

    async def erase_remains(self, owner: str | None, run_ids: Collection[str]) -> None:
        with self._changing:
            self._evicted = {mark for mark in self._evicted if mark >> 64 != hash(owner)}

    def _remove(self, key: SessionKey) -> None:
        if log := self._logs.pop(key, None):
            self._chars -= sum(map(len, log.lines))

    def _evict(self) -> None:
        with self._changing:
            while len(self._logs) > MAX_SESSIONS or self._chars > MAX_CHARS:
                oldest = next((key for key in self._logs if key not in self._locked), None)
                if oldest is None:
                    return
                self._evicted.add(_tombstone(oldest))
                self._remove(oldest)

    def _refuse_if_evicted(self, key: SessionKey) -> None:
        if _tombstone(key) in self._evicted:
            raise SessionEvictedError(
                f"session '{key.id}' was dropped from memory, which holds {MAX_SESSIONS:,} "
                f"sessions or {MAX_CHARS:,} characters; set state_dir to keep them all, "
                "or delete this session to begin it anew"
            )
        if len(self._evicted) >= MAX_EVICTED:
            raise StoreError(
                f"{MAX_EVICTED:,} sessions have been dropped from memory, and no more can be "
                "begun there; set state_dir to keep sessions in files"
            )


def _tombstone(key: SessionKey) -> int:
    """One small number, whose upper bits tell the owner, so that `erase` can find it."""
    return hash(key.owner) << 64 | hash(key) % 2**64
