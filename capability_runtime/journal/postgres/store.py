"""The `Store` itself: each write is one operation in a batch, and each read is one query."""

import asyncio
import json
import os
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any

from capability_runtime.errors import ConfigError, StoreError
from capability_runtime.extras import require_extra
from capability_runtime.journal.codec import damaged
from capability_runtime.journal.index import lost
from capability_runtime.journal.postgres.rows import Op, operation, to_events, with_blobs
from capability_runtime.journal.postgres.text import OF_OWNER, escape, json_text, unescape
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.events import Event, Live, RunStarted, WaitOpened
from capability_runtime.protocol.store import Feed, Lease, Mail, RunInfo
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import CapabilityStatus
from capability_runtime.specs.values import JsonValue

if TYPE_CHECKING:
    from capability_runtime.journal.postgres.link import Link

_MOST = 2**31 - 1
_EXPIRE = "UPDATE runs SET lease = '-1 day' WHERE id = %s AND epoch = %s"
_READ = with_blobs("""
    SELECT id, last_seq, events.* FROM runs LEFT JOIN events
    ON run = key AND seq > %(after)s::bigint AND seq <= %(until)s::bigint WHERE id = %(id)s
""")
_INBOX = """
WITH mine AS (SELECT * FROM runs WHERE id = ANY (%b::text[]) AND (cancel OR answers > 0))
SELECT id, NULL, '[]' FROM mine WHERE cancel UNION ALL
SELECT mine.id, found.id, answer FROM mine,
    LATERAL (SELECT * FROM waits WHERE run = key AND answer IS NOT NULL ORDER BY seq) found
"""


class PostgresStore:
    """A runtime that is given one keeps its sessions and skills there too.

    `timeout_s` is how long to keep trying when the server has gone away. Its default is
    CAPRT_STORE_TIMEOUT, or else a minute.
    """

    durable = True

    def __init__(self, url: str, *, timeout_s: float | None = None) -> None:
        require_extra("psycopg", "postgres")
        from capability_runtime.journal.postgres.database import Database

        self.database = Database(url, _seconds(timeout_s))
        self._held: dict[Lease, set[str]] = {}
        """This process's leases, each with the blobs that have been stored under it."""
        self._inherited: set[Lease] = set()
        """The leases of the process that this one was forked from."""
        after_fork(self._forget_parent)

    def _forget_parent(self) -> None:
        self._inherited.update(self._held)
        self._held.clear()

    def __repr__(self) -> str:
        return f"PostgresStore({self.database.server.place!r})"

    async def create(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        first = events[0]
        assert isinstance(first, RunStarted)
        names = {"capability": escape(first.capability), "owner": escape(first.owner)}
        return await self._take("create", events, lease_s, **names)

    async def claim(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        return await self._take("claim", events, lease_s)

    async def append(self, lease: Lease, events: Sequence[Event]) -> None:
        await self._write_under(lease, "append", events)

    async def release(self, lease: Lease, events: Sequence[Event]) -> bool:
        try:
            if is_released := await self._write_under(lease, "release", events):
                self._held.pop(lease, None)
        except StoreError:
            self._drop(lease)
            raise
        return is_released

    async def renew(self, leases: Sequence[Lease], lease_s: float) -> list[Lease]:
        lease_s = min(lease_s, _MOST)
        ops = [operation("renew", it.run_id, epoch=it.epoch, lease_s=lease_s) for it in leases]
        return [
            it for it, stands in zip(leases, await self._write(*ops), strict=True) if not stands
        ]

    async def post(self, mail: Mail) -> bool:
        answer = json_text([mail.value, mail.by, mail.expired, mail.sent_at])
        op = operation("post", mail.run_id, wait=escape(mail.wait_id), answer=answer)
        return any(await self._write(op))

    async def inbox(self, run_ids: Sequence[str]) -> list[Mail]:
        found = await self._query(_INBOX, [[escape(id) for id in run_ids]])
        return [Mail(unescape(run), unescape(wait), *json.loads(it)) for run, wait, it in found]

    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Event]:
        after = min(after, _MOST)
        until = _MOST if limit is None else min(after + limit, _MOST)

        async def work(link: "Link") -> list[Event]:
            rows = await link.pool.query(
                _READ, {"id": escape(run_id), "after": after, "until": until}
            )
            events, last_seq = to_events(rows), max((row[2] or 0 for row in rows), default=0)
            if len(events) < min(last_seq, until) - max(after, 0):
                raise damaged(f"run {run_id} has lost some of its events")
            return events

        self.database.stays_open = True
        return await self.database.call(work)

    async def get(self, run_id: str) -> RunInfo | None:
        return next(iter(await self._infos("WHERE id = %(id)s", {"id": escape(run_id)})), None)

    async def runs(
        self,
        *,
        owner: OwnerFilter = ANY_OWNER,
        status: CapabilityStatus | None = None,
        capability: str | None = None,
        prefix: str = "",
        due: bool = False,
        warnings: bool | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        filters = {
            OF_OWNER: isinstance(owner, str),
            "owner IS NULL": owner is None,
            "status = %(status)s": status,
            "capability = %(capability)s": capability is not None,
            "id >= %(prefix)s AND id < %(prefix)s || '\U0010ffff'": prefix,
            "wake_at <= %(now)s AND NOT active": due,
            "warnings > 0": warnings,
            "warnings = 0": warnings is False,
        }
        name = owner if isinstance(owner, str) else None
        names = {"owner": name, "status": status, "capability": capability, "prefix": prefix}
        # The sum keeps the planner from walking through every run in order to find a few.
        order = "key + 0" if due else "key"
        return await self._infos(
            f"{_where(filters)} ORDER BY {order} DESC LIMIT %(limit)s",
            {name: escape(it) for name, it in names.items()}
            | {"limit": limit and min(limit, _MOST)},
        )

    async def waits(
        self, *, owner: OwnerFilter = ANY_OWNER, run_id: str | None = None, id: str | None = None
    ) -> list[WaitOpened]:
        filters = {
            "answer IS NULL": True,
            OF_OWNER: isinstance(owner, str),
            "owner IS NULL": owner is None,
            "runs.id = %(run)s": run_id is not None,
            "waits.id = %(id)s": id is not None,
        }
        sql = with_blobs(
            "SELECT runs.id, last_seq, events.* FROM waits JOIN runs ON key = waits.run"
            f" JOIN events USING (run, seq) {_where(filters)}"
        )
        name = owner if isinstance(owner, str) else None
        rows = await self._query(
            sql, {"owner": escape(name), "run": escape(run_id), "id": escape(id)}
        )
        return [event for event in to_events(rows) if isinstance(event, WaitOpened)]

    async def delete(self, run: RunInfo) -> bool:
        return any(await self._write(operation("delete", run.run_id, last_seq=run.last_seq)))

    async def compact(self, *, rewrite: bool = False) -> None:
        from capability_runtime.journal.postgres.compaction import compact

        await self.database.call(lambda link: compact(link.pool, rewrite=rewrite))

    async def close(self) -> None:
        for lease in list(self._held):
            self._drop(lease)
        await self.database.close()

    def publish(self, after: int, event: Live) -> None:
        self.database.publish(after, event)

    def feed(self, run_id: str) -> AbstractAsyncContextManager[Feed]:
        from capability_runtime.journal.postgres.feed import RunFeed

        return RunFeed(self.database, run_id).opened()

    async def _take(
        self, verb: str, events: Sequence[Event], lease_s: float, **fields: JsonValue
    ) -> Lease | None:
        op = operation(verb, events[0].run_id, events, lease_s=min(lease_s, _MOST), **fields)
        if not (epoch := (await self._write(op))[0]):
            return None
        self._held[lease := Lease(op.run_id, epoch)] = set(op.blobs)
        return lease

    async def _write_under(self, lease: Lease, verb: str, events: Sequence[Event]) -> bool:
        if lease in self._inherited:
            raise lost(lease)
        has_blobs = self._held.get(lease, set())
        op = operation(verb, lease.run_id, events, has_blobs, epoch=lease.epoch)
        if (is_done := (await self._write(op))[0]) is None:
            raise lost(lease)
        if is_done:
            has_blobs.update(op.blobs)
        return bool(is_done)

    def _drop(self, lease: Lease) -> None:
        """Has it expire as soon as the server can be told."""
        self._held.pop(lease, None)
        if lease not in self._inherited:
            self.database.server.owed.append((_EXPIRE, (escape(lease.run_id), lease.epoch)))

    async def _write(self, *ops: Op) -> list[int | None]:
        self.database.stays_open = True
        return await self.database.call(lambda link: asyncio.gather(*map(link.writer.submit, ops)))

    async def _query(self, sql: str, values: Any) -> list[tuple[Any, ...]]:
        self.database.stays_open = True
        return await self.database.query(sql, values)

    async def _infos(self, clauses: str, values: dict[str, Any]) -> list[RunInfo]:
        sql = (
            "SELECT id, capability, owner, status, created_at, updated_at, last_seq, active,"
            " coalesce(wake_at <= %(now)s AND NOT active, false), warnings"
            f" FROM run_states {clauses}"
        )
        # A timer is due by this machine's clock, since that is what the run will go by.
        return [_info(*row) for row in await self._query(sql, values | {"now": time.time()})]


def _info(id: str, capability: str, owner: str | None, status: str, *rest: Any) -> RunInfo:
    return RunInfo(
        unescape(id), unescape(capability), unescape(owner), CapabilityStatus(status), *rest
    )


def _where(filters: dict[str, Any]) -> str:
    return f"WHERE {' AND '.join(test for test, is_used in filters.items() if is_used) or 'true'}"


def _seconds(timeout_s: float | None) -> float:
    given = os.environ.get("CAPRT_STORE_TIMEOUT") or 60 if timeout_s is None else timeout_s
    with suppress(TypeError, ValueError):
        if 0 <= (seconds := float(given)) <= _MOST:
            return seconds
    name = "CAPRT_STORE_TIMEOUT" if timeout_s is None else "timeout_s"
    raise ConfigError(f"{name} must be a number of seconds, 0 or more")
