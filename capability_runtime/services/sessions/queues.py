"""Turns at a session within one process."""

import asyncio
from collections import Counter

from capability_runtime.protocol.sessions import SessionKey


class Queues:
    """First come, first served. A session that nobody wants costs no memory."""

    def __init__(self) -> None:
        self._locks: dict[SessionKey, asyncio.Lock] = {}
        self._users: Counter[SessionKey] = Counter()

    async def enter(self, key: SessionKey) -> None:
        self._users[key] += 1
        try:
            await self._locks.setdefault(key, asyncio.Lock()).acquire()
        except BaseException:
            self._forget(key)
            raise

    def leave(self, key: SessionKey) -> None:
        self._locks[key].release()
        self._forget(key)

    def _forget(self, key: SessionKey) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key], self._locks[key]
