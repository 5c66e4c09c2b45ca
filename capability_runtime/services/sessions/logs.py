"""One stored session, kept up to date in memory so that each use reads only what is new."""

from collections.abc import Sequence

from capability_runtime.protocol.sessions import SessionKey, SessionStore
from capability_runtime.services.sessions.tree import SessionDamagedError, Tree
from capability_runtime.specs.values import JsonObject


class Log:
    """Whoever shares one holds the session's lock while using it."""

    def __init__(self, store: SessionStore, key: SessionKey) -> None:
        self.key, self.tree = key, Tree(key)
        self._store = store
        self._cursor: object = None

    async def refresh(self, *, damaged_too: bool = False) -> Tree:
        """A session that does not exist is an empty tree."""
        found = await self._store.read(self.key, self._cursor)
        self._cursor = None  # until the tree has taken it all in
        if found is None or found.is_whole:
            self.tree = Tree(self.key, found.place if found else "")
        if found:
            self.tree.extend(found.lines)
            self._cursor = found.cursor
        if self.tree.problems and not damaged_too:
            raise SessionDamagedError(self.key.id, list(self.tree.problems))
        return self.tree

    async def begin(self) -> str:
        """Makes the session if there is none, and gives its leaf."""
        if self.tree.leaf is None:
            await self.append([self.tree.header()])
        assert self.tree.leaf
        return self.tree.leaf

    async def append(self, entries: Sequence[JsonObject]) -> None:
        await self._store.append(self.key, entries)
        await self.refresh()
