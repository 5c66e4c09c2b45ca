"""One watcher's news of one run, wherever that is driven."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import cast

from msgspec.structs import replace

from capability_runtime.journal.codec import unpack
from capability_runtime.journal.postgres.database import Database
from capability_runtime.journal.postgres.link import Link
from capability_runtime.journal.postgres.text import escape, short_name, unescape
from capability_runtime.protocol.events import Live

_DEAF_S = 0.1
"""How often to look while the process is not listening: at first, and after a lost connection."""
_DELTAS = """
SELECT n, after, ts, type, path, data, %s AND EXISTS (
    SELECT FROM ended_turns ended WHERE ended.run = deltas.run
    AND after < ended.seq AND deltas.path = coalesce(ended.path, deltas.path))
FROM deltas WHERE run = (SELECT key FROM runs WHERE id = %s) AND n > %s ORDER BY n
"""


class RunFeed:
    def __init__(self, database: Database, run_id: str) -> None:
        self._database, self._run_id, self._name = database, run_id, short_name(run_id)
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._link: Link | None = None
        self._is_new, self._heard = True, 0

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["RunFeed"]:
        self._database.hold()
        try:
            await self._database.call(self._join)
            yield self
        finally:
            self._database.submit(self._leave)
            self._database.let_go()

    async def wait(self, timeout_s: float) -> None:
        is_listening = self._link and self._link.presence.is_listening
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s if is_listening else min(timeout_s, _DEAF_S)):
                await self._news.wait()
        self._news.clear()

    async def live(self) -> list[tuple[int, Live]]:
        found = []
        values = self._is_new, escape(self._run_id), self._heard
        for n, after, ts, type, path, data, was_over in await self._database.query(_DELTAS, values):
            self._heard = n
            if not was_over:  # before this watcher came, and kept only for slower ones
                event = unpack(self._run_id, after, ts, type, unescape(path), data, str)
                found.append((after, cast(Live, replace(event, seq=None))))
        self._is_new = False
        return found

    async def _join(self, link: Link) -> None:
        self._link = link
        link.presence.watchers.setdefault(self._name, set()).add(self._wake)
        await link.presence.announce()

    async def _leave(self, link: Link) -> None:
        watchers = link.presence.watchers.get(self._name, set())
        watchers.discard(self._wake)
        if not watchers:
            link.presence.watchers.pop(self._name, None)

    def _wake(self) -> None:
        with suppress(RuntimeError):  # that loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(self._news.set)
