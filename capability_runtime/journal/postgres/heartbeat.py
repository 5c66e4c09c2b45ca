"""A dedicated connection that shows that this process is alive, and receives notifications.

The server sees the connection close however the process ends, and so its runs and locks are free
long before their leases would be. `departed`, in `formats/1.sql`, has the rule.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

import psycopg

from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.connector import Connector, raise_if_cancelled
from capability_runtime.journal.postgres.schema import Connection

CHANNEL = "caprt"

_BEAT_S, _SWEEP_S, _RECONNECT_S = 0.5, 5.0, 0.1
_BEAT = """
INSERT INTO holders VALUES (%s, pg_backend_pid(), now())
ON CONFLICT (id) DO UPDATE SET pid = excluded.pid, seen_at = excluded.seen_at
"""
# A holder that still has a lock or a run stays listed, so others can see it has departed.
_LEAVE = """
WITH receipt AS (DELETE FROM receipts WHERE holder = %(me)s)
DELETE FROM holders WHERE id = %(me)s
    AND NOT EXISTS (SELECT FROM locks WHERE holder = %(me)s)
    AND NOT EXISTS (SELECT FROM runs WHERE status = 'running' AND holder = %(me)s)
"""


class Heartbeat:
    def __init__(self, connector: Connector) -> None:
        self.id = secrets.randbits(63)
        self.is_listening = False
        self.watchers: dict[str, set[Callable[[], None]]] = {}
        """The callbacks for changes to each run, by the `short_name` of its id."""
        self._connector = connector
        self._db: Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        """Start the heartbeat, unless it is running. It continues until `close`."""
        if self._task is None:
            async with self._starting:
                if self._task is None:
                    await self._connector.retry(self._connect)
                    self._task = asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if db := self._db:
            with suppress(psycopg.Error), self._connector.watchdog(db):
                await self._connector.flush_releases(db)
                await db.execute(_LEAVE, {"me": self.id})
        await self._disconnect()

    async def _connect(self) -> Connection:
        if not self._db:
            db = await self._connector.connect()
            try:
                with self._connector.watchdog(db):
                    await db.execute(_BEAT, [self.id])
            except BaseException:
                await db.close()
                raise
            self._db = db
        return self._db

    async def _disconnect(self) -> None:
        db, self._db, self.is_listening = self._db, None, False
        if db:
            await db.close()

    async def _keep_connected(self) -> None:
        while True:
            with suppress(psycopg.Error, StoreError):  # queries report the outage
                await self._beat_and_listen(await self._connector.retry(self._connect))
            await self._disconnect()
            await asyncio.sleep(_RECONNECT_S)

    async def _beat_and_listen(self, db: Connection) -> None:
        sweep_at = 0.0
        while True:
            raise_if_cancelled()
            with self._connector.watchdog(db):
                if self.watchers and not self.is_listening:
                    await db.execute(f"LISTEN {CHANNEL}")
                    self.is_listening = True
                    self._wake(list(self.watchers))  # for what they may have missed
                if time.monotonic() > sweep_at:
                    sweep_at = time.monotonic() + _SWEEP_S
                    await db.execute("SELECT sweep()")
                async with aclosing(db.notifies(timeout=_BEAT_S)) as notices:
                    async for notice in notices:
                        self._wake(notice.payload.split())
                await db.execute(_BEAT, [self.id])
                await self._connector.flush_releases(db)

    def _wake(self, runs: list[str]) -> None:
        for run in runs:
            for wake in self.watchers.get(run, ()):
                wake()
