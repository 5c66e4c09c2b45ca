"""Where journals live."""

import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Protocol, cast, runtime_checkable

from capability_runtime.protocol.events import Event, Live, WaitOpened
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.results import CapabilityStatus
from capability_runtime.specs.values import JsonObject, JsonValue


@dataclass(frozen=True, slots=True)
class RunInfo:
    """One line about a stored run. All but `active` and `due` follow from its events."""

    run_id: str
    capability: str
    owner: str | None
    status: CapabilityStatus
    created_at: float
    updated_at: float
    last_seq: int
    active: bool
    """A live process holds its lease. A `running` run that is not active was interrupted."""
    due: bool
    """Nobody drives it, yet it could move: it was interrupted, answered, or its time has come."""
    warnings: int = 0
    """How many warnings its result had when it last parked or ended."""

    def to_dict(self) -> JsonObject:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to append to a run. It is void once anyone claims a later epoch."""

    run_id: str
    epoch: int


@dataclass(frozen=True, slots=True)
class Mail:
    """Something for a run's owner to journal: an answer, or with no `wait_id`, a cancellation."""

    run_id: str
    wait_id: str | None = None
    value: JsonValue = None
    by: str | None = None
    expired: bool = False
    sent_at: float = field(default_factory=time.time, compare=False)


@runtime_checkable
class Store(Protocol):
    """Each method is atomic, and raises `StoreError` when it cannot do its work.

    A store opens itself on first use, and again after `close`. Unless `owner` is `ANY_OWNER`,
    the runs of other owners do not exist; `None` selects the runs that have no owner.
    """

    @property
    def durable(self) -> bool:
        """Whether events outlive the process. If not, no effect waits for its intent."""

    async def create(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        """Starts a journal whose first event is `run.started`. `None` if its id is taken."""

    async def claim(self, events: Sequence[Event], lease_s: float) -> Lease | None:
        """Takes a run's lease and appends to it.

        `None` if a live holder has the lease, or if `events` no longer follow the last one stored.
        """

    async def append(self, lease: Lease, events: Sequence[Event]) -> None:
        """Raises `LeaseLostError` if the run has been claimed since."""

    async def release(self, lease: Lease, events: Sequence[Event]) -> bool:
        """Appends and gives up the lease. Does neither if that would park a run that has mail."""

    async def renew(self, leases: Sequence[Lease], lease_s: float) -> list[Lease]:
        """Extends leases, and returns those that have been lost."""

    async def post(self, mail: Mail) -> bool:
        """False if the wait is not open or has an answer, or the run to cancel has ended."""

    async def inbox(self, run_ids: Sequence[str]) -> list[Mail]:
        """Mail stays until the event that settles it is appended."""

    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Event]: ...

    async def get(self, run_id: str) -> RunInfo | None: ...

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
        """The newest first. `warnings` selects the runs that have some, or those that have none.

        A runtime passes `warnings` only when its caller has.
        """

    async def waits(
        self, *, owner: OwnerFilter = ANY_OWNER, run_id: str | None = None, id: str | None = None
    ) -> list[WaitOpened]:
        """The open waits that have no answer, oldest run first."""

    async def delete(self, run: RunInfo) -> bool:
        """Removes a run and the blobs that only it uses. False if it is active, or has moved on."""

    async def close(self) -> None:
        """Gives up files, threads and connections, and with them any lease."""


@runtime_checkable
class Compacting(Protocol):
    """A store whose files keep the space, or the text, of what has been deleted from it."""

    async def compact(self, *, rewrite: bool = False) -> None:
        """Gives that space back, and overwrites that text.

        With `rewrite`, no stray copy may stay in any file, even if that holds up other writers.
        """


class Feed(Protocol):
    """One watcher's news of one run."""

    async def wait(self, timeout_s: float) -> None:
        """Until there may be news since the last wait: events, live ones, or a lease given up."""

    async def live(self) -> list[tuple[int, Live]]:
        """Those not yet returned, in order, each with the `seq` of the event that it followed.

        The first call goes back to the start of each model turn that is under way. All that was
        published before an event was appended is here by the time that the event can be read.
        """


@runtime_checkable
class Broadcasting(Protocol):
    """A store through which watchers in other processes hear at once, and hear live events."""

    def publish(self, after: int, event: Live) -> None:
        """Never blocks or raises. While the store is out of reach, events may be lost."""

    def feed(self, run_id: str) -> AbstractAsyncContextManager[Feed]: ...


def broadcasting(store: Store) -> Broadcasting | None:
    return cast(Broadcasting, store) if _broadcasts(cast(type, type(store))) else None


@cache
def _broadcasts(kind: type) -> bool:
    return issubclass(kind, Broadcasting)  # which is too slow to ask for each run
