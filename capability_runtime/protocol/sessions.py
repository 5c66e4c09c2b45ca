"""The interface of session storage. A store keeps lines in order, and does not interpret them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.values import JsonObject

OPENING_LINES = 5


@dataclass(frozen=True, slots=True)
class SessionKey:
    """Identifies a session. Keys that differ even in letter case are different sessions."""

    workspace: str
    owner: str | None
    id: str


@dataclass(frozen=True, slots=True)
class SessionLines:
    """The result of one `SessionStore.read`."""

    lines: Sequence[tuple[int, JsonObject | str]]
    """Each line's number, from 1, with its entry or the reason why it cannot be read."""
    cursor: object
    """Pass this to the next read to get only what has been appended since."""
    is_whole: bool
    """True if the lines start at the first: no cursor was given, or the session was replaced."""
    place: str
    """Where a person would look for the lines, such as a file's path."""
    is_unclaimed: bool = False
    """True if corruption removed the owner field, so the session matches every owner."""


@dataclass(frozen=True, slots=True)
class StoredSession:
    """One item of `SessionStore.sessions`. `updated_at` is the Unix time of the last write."""

    key: SessionKey
    updated_at: float
    opening: Sequence[JsonObject]
    """The entries of its first `OPENING_LINES` lines."""


@runtime_checkable
class SessionStore(Protocol):
    """Stores sessions. Only the holder of a session's lock changes it.

    A method raises `StoreError` when it cannot do its work.
    """

    async def lock(self, key: SessionKey) -> None:
        """Wait for a session's lock, which holds across processes. The session need not exist.

        A cancelled wait holds nothing, and a process that dies releases its locks.
        """

    async def unlock(self, key: SessionKey) -> None:
        """Release the lock. The caller may be another task than the one that took it."""

    async def read(self, key: SessionKey, cursor: object = None) -> SessionLines | None:
        """Return a session's lines, or `None` if it does not exist. A cursor skips those read."""

    async def append(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        """Add entries durably. The first append creates the session and starts with its header."""

    async def replace(self, key: SessionKey, entries: Sequence[JsonObject]) -> str | None:
        """Replace all lines atomically. Return where the old ones are, if they were kept."""

    async def delete(self, key: SessionKey) -> None:
        """Delete a session. Do nothing if it does not exist."""

    async def sessions(self, workspace: str, owner: OwnerFilter = ANY_OWNER) -> list[StoredSession]:
        """List a workspace's sessions, newest first. `owner=None` selects those with no owner."""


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
