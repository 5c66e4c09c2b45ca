"""A store that keeps journals in this process's memory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from capability_runtime.journal.index import changes, is_runnable, lease_lost_error
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.events import Event, RunStarted, WaitOpened
from capability_runtime.protocol.store import Lease, Mail, RunInfo, Store
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import PENDING, RUNNING, CapabilityStatus


@dataclass(slots=True)
class _Run:
    started: RunStarted
    events: list[Event] = field(default_factory=list)
    status: CapabilityStatus = RUNNING
    due_at: float | None = None
    warnings: int = 0
    lease: Lease | None = None
    lease_until: float = 0.0
    waits: dict[str, WaitOpened] = field(default_factory=dict)
    mail: dict[str | None, Mail] = field(default_factory=dict)

    def info(self) -> RunInfo:
        now, first = time.time(), self.started
        active = self.lease_until > now
        due = not active and is_runnable(self.status, bool(self.mail), self.due_at, now)
        return RunInfo(
            run_id=first.run_id,
            capability=first.capability,
            owner=first.owner,
            status=self.status,
            created_at=first.ts,
            updated_at=self.events[-1].ts,
            last_seq=len(self.events),
            active=active,
            due=due,
            warnings=self.warnings,
        )


class MemoryStore(Store):
    """A store that keeps runs in memory, so they are lost when the process ends.

    It keeps every unfinished run, and the latest `keep` runs that have ended.
    """

    durable = False

    def __init__(self, keep: int = 1000) -> None:
        self._keep = keep
        self._runs: dict[str, _Run] = {}
        self._ended: dict[str, None] = {}
        self._epochs = count(1)
        after_fork(self._forget_parents_runs)

    def _forget_parents_runs(self) -> None:
        """Drop the runs that the parent continues, or both processes would make their calls."""
        for run_id, run in list(self._runs.items()):
            if run.status is RUNNING or run.due_at is not None or run.mail:
                self._drop(run_id)

    async def create(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        first = events[0]
        assert isinstance(first, RunStarted)
        if first.run_id in self._runs:
            return None
        run = self._runs[first.run_id] = _Run(first)
        return self._take(run, events, lease_s)

    async def claim(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        run = self._runs.get(events[0].run_id)
        if not run or run.info().active or events[0].seq != len(run.events) + 1:
            return None
        return self._take(run, events, lease_s)

    async def append(self, lease: Lease, events: Sequence[Event]) -> None:
        self._extend(self._held(lease), events)

    async def release(self, lease: Lease, events: Sequence[Event]) -> bool:
        run = self._held(lease)
        if run.mail and changes(events).status is PENDING:
            return False
        run.lease, run.lease_until = None, 0.0
        self._extend(run, events)
        return True

    async def renew(self, leases: Sequence[Lease], lease_s: float) -> list[Lease]:
        gone = []
        for lease in leases:
            if (run := self._runs.get(lease.run_id)) and run.lease == lease:
                run.lease_until = time.time() + lease_s
            else:
                gone.append(lease)
        return gone

    async def post(self, mail: Mail) -> bool:
        run = self._runs.get(mail.run_id)
        if not run or run.status not in (RUNNING, PENDING):
            return False
        if mail.wait_id is not None and (mail.wait_id not in run.waits or mail.wait_id in run.mail):
            return False
        run.mail[mail.wait_id] = mail
        return True

    async def inbox(self, run_ids: Sequence[str]) -> list[Mail]:
        runs = filter(None, map(self._runs.get, run_ids))
        return [mail for run in runs for mail in run.mail.values()]

    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Event]:
        run = self._runs.get(run_id)
        return run.events[after : None if limit is None else after + limit] if run else []

    async def get(self, run_id: str) -> RunInfo | None:
        run = self._runs.get(run_id)
        return run.info() if run else None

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
        matches = (
            info
            for info in map(_Run.info, reversed(self._runs.values()))
            if owner in (ANY_OWNER, info.owner)
            and status in (None, info.status)
            and capability in (None, info.capability)
            and info.run_id.startswith(prefix)
            and (info.due or not due)
            and warnings in (None, info.warnings > 0)
        )
        return list(islice(matches, limit))

    async def waits(
        self, *, owner: OwnerFilter = ANY_OWNER, run_id: str | None = None, id: str | None = None
    ) -> list[WaitOpened]:
        runs = filter(None, map(self._runs.get, self._runs if run_id is None else [run_id]))
        mine = (run for run in runs if owner in (ANY_OWNER, run.started.owner))
        named = ((run, key) for run in mine for key in (run.waits if id is None else [id]))
        return [run.waits[key] for run, key in named if key in run.waits and key not in run.mail]

    async def delete(self, run: RunInfo) -> bool:
        now = await self.get(run.run_id)
        if not now or now.active or now.last_seq != run.last_seq:
            return False
        self._drop(run.run_id)
        return True

    async def close(self) -> None:
        """Do nothing, since this store holds no files or connections."""

    def _held(self, lease: Lease) -> _Run:
        run = self._runs.get(lease.run_id)
        if not run or run.lease != lease:
            raise lease_lost_error(lease)
        return run

    def _take(self, run: _Run, events: Sequence[Event], lease_s: float) -> Lease:
        run.lease = Lease(run.started.run_id, next(self._epochs))
        run.lease_until = time.time() + lease_s
        self._extend(run, events)
        return run.lease

    def _extend(self, run: _Run, events: Sequence[Event]) -> None:
        run.events += events
        change = changes(events)
        run.waits |= change.opened
        for id in change.closed:
            run.waits.pop(id, None)
            run.mail.pop(id, None)
        if change.status:
            run.status, run.due_at = change.status, change.due_at
            self._ended.pop(run.started.run_id, None)
        if change.warnings is not None:
            run.warnings = change.warnings
        if change.ends_run:
            run.mail.clear()
            self._ended[run.started.run_id] = None
            if len(self._ended) > self._keep:
                self._drop(next(iter(self._ended)))

    def _drop(self, run_id: str) -> None:
        del self._runs[run_id]
        self._ended.pop(run_id, None)
