"""Where session history lives. A store keeps lines in order, and knows nothing of their meaning."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.values import JsonObject

OPENING_LINES = 5


@dataclass(frozen=True, slots=True)
class SessionKey:
    """Keys that differ in any part, be it only in letter case, name different sessions."""

    workspace: str
    owner: str | None
    id: str


@dataclass(frozen=True, slots=True)
class SessionLines:
    """What one read has found."""

    lines: Sequence[tuple[int, JsonObject | str]]
    """Each line's number, from 1, and its entry, or else the reason that it cannot be read."""
    cursor: object
    """Give this to the next read, to get only what has been appended since."""
    is_whole: bool
    """The lines begin at the first: no cursor was given, or the session has been replaced."""
    place: str
    """Where a person would look for them, such as a file's path."""
    is_unclaimed: bool = False
    """Damage has taken all that said whose they are, so every owner's key leads to them."""


@dataclass(frozen=True, slots=True)
class StoredSession:
    key: SessionKey
    updated_at: float
    opening: Sequence[JsonObject]
    """The entries of its first `OPENING_LINES` lines."""


@runtime_checkable
class SessionStore(Protocol):
    """Only the holder of a session's lock changes it. A fault is raised as `StoreError`."""

    async def lock(self, key: SessionKey) -> None:
        """Waits its turn, in every process, whether or not the session exists yet.

        A wait that is cancelled holds nothing, and a process that dies lets go.
        """

    async def unlock(self, key: SessionKey) -> None:
        """May be called from another task than `lock` was."""

    async def read(self, key: SessionKey, cursor: object = None) -> SessionLines | None:
        """`None` if there is no such session. With a cursor, the cost is that of what is new."""

    async def append(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        """Durable on return. A session's first append makes it, and begins with its header."""

    async def replace(self, key: SessionKey, entries: Sequence[JsonObject]) -> str | None:
        """Puts these in place of all its lines at once. Says where the old ones are, if kept."""

    async def delete(self, key: SessionKey) -> None:
        """Does nothing if there is no such session."""

    async def sessions(self, workspace: str, owner: OwnerFilter = ANY_OWNER) -> list[StoredSession]:
        """The last one written first. `None` means no owner; with none given, everybody's."""


class RuntimeSessionStore(SessionStore, Protocol):
    """A store that a `Runtime` keeps its sessions in. It can also look across workspaces."""

    async def workspaces(self) -> list[str]:
        """Return every workspace that has a session. Some may have none any more."""

    async def find(self, key: SessionKey) -> list[SessionKey]:
        """Return the sessions with this owner and id in any workspace, the last written first.

        Every turn asks this, so its cost must not grow with the number of sessions.
        """

    async def erase_remains(self, owner: str | None, run_ids: Collection[str]) -> None:
        """Remove what is left of an owner once their listed sessions have been deleted.

        `run_ids` are the owner's runs, by which lines that have lost their header are known.
        """
