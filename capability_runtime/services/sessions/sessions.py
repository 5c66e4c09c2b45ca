"""What a host can do with sessions."""

import asyncio
import builtins
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, cast

import anyio

from capability_runtime.errors import ConfigError, ConflictError, NotFoundError, StoreError
from capability_runtime.log import log as write_log
from capability_runtime.protocol.sessions import (
    RuntimeSessionStore,
    SessionKey,
    SessionStore,
    StoredSession,
)
from capability_runtime.services.sessions.history import cuts_an_earlier_turn
from capability_runtime.services.sessions.logs import Log
from capability_runtime.services.sessions.memory import SessionEvictedError
from capability_runtime.services.sessions.names import check_session_name
from capability_runtime.services.sessions.tree import Tree, of_run
from capability_runtime.services.sessions.views import (
    Format,
    Repair,
    Session,
    SessionHit,
    SessionInfo,
    hits,
)
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.values import BadValue, JsonObject, to_json, well_formed

_KEPT_OPEN = 32
_PATIENCE_S = 1.0
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST_PREFIX = 8


class Sessions:
    """A session is named by its id. Of a UUID, the first eight characters or more will do.

    With an `owner`, the sessions of others are not found. `None` means no owner. If it is left
    out everybody's are found, except by `latest` and `append`, which like a run mean no owner.

    With `any_workspace`, a session is found whichever workspace it began in.
    """

    def __init__(
        self,
        store: SessionStore,
        workspace: str | PathLike[str] = ".",
        *,
        any_workspace: bool = False,
    ) -> None:
        self.store, self.any_workspace = store, any_workspace
        self.workspace = well_formed(str(Path(workspace).resolve()))
        self.restore_turns: Callable[[SessionKey], Awaitable[None]] | None = None
        """A runtime sets this, to write turns that so far are only in its journal."""
        self._open: dict[SessionKey, Log] = {}

    async def list(self, *, owner: OwnerFilter = ANY_OWNER) -> builtins.list[SessionInfo]:
        """The last one written first."""
        return [SessionInfo.of(stored) for stored in await self.stored(owner)]

    async def latest(self, *, owner: str | None = None) -> SessionInfo | None:
        """Return the last one written of those that began, or had a turn, in this workspace."""
        for stored in await self.stored(owner):
            if stored.key.workspace == self.workspace or await self._had_a_turn_here(stored.key):
                return SessionInfo.of(stored)
        return None

    async def get(
        self, id: str, *, at: str | None = None, owner: OwnerFilter = ANY_OWNER
    ) -> Session:
        """With `at`, an entry's id or prefix, as it would be if that were the leaf."""
        tree = await self._read(id, owner)
        return Session.of(tree, tree.leaf if at is None else _entry(tree, at)["id"])

    async def search(
        self, text: str, *, limit: int = 50, owner: OwnerFilter = ANY_OWNER
    ) -> builtins.list[SessionHit]:
        """Messages of any branch that hold all these words, in any case. The newest first."""
        if not (terms := text.casefold().split()):
            raise ConfigError("give some words to search for")
        found: builtins.list[SessionHit] = []
        for stored in await self.stored(owner):
            if len(found) >= limit:
                break
            with suppress(StoreError):  # one that cannot be opened must not hide the others
                tree = await Log(self.store, stored.key).refresh(damaged_too=True)
                found += islice(hits(tree, terms), limit - len(found))
        return found

    async def export(
        self, id: str, format: Format = "markdown", *, owner: OwnerFilter = ANY_OWNER
    ) -> str:
        """The conversation as `markdown`, its messages as `json`, or every entry as `jsonl`."""
        return (await self.get(id, owner=owner)).render(format)

    async def append(self, id: str, message: Mapping[str, Any], *, owner: str | None = None) -> str:
        """Adds a message to the session of just that name, new or not. Gives the entry's id."""
        check_session_name(id)
        checked = _message(message)
        key = self._key(id, owner)
        if self.restore_turns:
            await self.restore_turns(key)
        log = await self.hold_named(key, any_workspace=self.any_workspace)
        try:
            leaf = await log.begin()
            await log.append([entry := log.tree.new("message", checked, leaf)])
        finally:
            await self.let_go(log)
        return str(entry["id"])

    async def branch(
        self,
        id: str,
        entry: str,
        *,
        edit: str | None = None,
        name: str | None = None,
        owner: OwnerFilter = ANY_OWNER,
    ) -> Session:
        """Makes an entry the leaf, or with `edit` a copy of that message with other text.

        With `name`, the branch becomes a new session, and this one stays as it is.
        """
        async with self.changing(await self._find(id, owner)) as log:
            tree = await log.refresh()
            target = _entry(tree, entry)
            if cuts_an_earlier_turn(tree, target):
                raise ConflictError(
                    f"an earlier turn was waiting at entry {target['id']} and has gone on since, "
                    "so a branch there would lose its outcome; choose an earlier or a later entry"
                )
            if edit is None:
                new = tree.new("branch", {"from": tree.leaf}, target["id"])
            elif target["type"] == "message":
                edited = _message({**target["message"], "content": edit})
                edited = {key: value for key, value in edited.items() if not key.startswith("_")}
                new = tree.new("message", edited, target.get("parent_id"), target.get("model"))
            else:
                raise ConfigError(f"entry {target['id']} is a {target['type']}, not a message")
            if name is None:
                await log.append([new])
                return Session.of(log.tree, log.tree.leaf)
            entries = [*tree.lineage(new["parent_id"]), new]
        return await self._copy(entries, self._key(name, log.key.owner))

    async def repair(self, id: str, *, owner: OwnerFilter = ANY_OWNER) -> Repair:
        """Drops the lines that cannot be read, and joins what followed them to what came before."""
        async with self.changing(await self._find(id, owner)) as log:
            tree = await log.refresh(damaged_too=True)
            backup = await self.store.replace(log.key, tree.entries) if tree.problems else None
        return Repair(tree.problems, backup)

    async def delete(self, id: str, *, owner: OwnerFilter = ANY_OWNER) -> str:
        """Gives the whole id of the session that is gone."""
        async with self.changing(await self._find(id, owner)) as log:
            await self.store.delete(log.key)
            self._open.pop(log.key, None)
        return log.key.id

    @staticmethod
    def new_id() -> str:
        return str(uuid.uuid4())

    # For the runtime

    async def erase(self, owner: str | None, run_ids: Collection[str]) -> None:
        """Remove an owner's sessions from every workspace. `run_ids` are that owner's runs."""
        for stored in await self._stored_in(await self._all_workspaces(), owner):
            await self.store.lock(stored.key)
            try:
                await self.store.delete(stored.key)
            finally:
                await self._unlock(stored.key)
        for key in [key for key in self._open.copy() if key.owner == owner]:
            self._open.pop(key, None)
        await self._runtime_store.erase_remains(owner, run_ids)

    async def stored(self, owner: OwnerFilter) -> builtins.list[StoredSession]:
        """Like `list`, but with the workspace that each began in."""
        workspaces = await self._all_workspaces() if self.any_workspace else {self.workspace}
        return await self._stored_in(workspaces, owner)

    async def locate(self, key: SessionKey, *, any_workspace: bool | None = None) -> SessionKey:
        """Return the session that a name leads to from `key.workspace`. It need not exist.

        Of several with that name and owner, it is that workspace's, or else the last one written.
        """
        if not (self.any_workspace if any_workspace is None else any_workspace):
            return key
        found = await self._runtime_store.find(key)
        chosen = key if key in found or not found else found[0]
        if others := [other.workspace for other in found if other != chosen]:
            places = {"used": chosen.workspace, "passed_over": others}
            write_log("warning", "session.ambiguous", session=key.id, **places)
        return chosen

    async def hold_named(self, key: SessionKey, *, any_workspace: bool) -> Log:
        """Like `hold`, for the session that the name leads to. It is made if there is none."""
        async with self._naming(key, any_workspace):
            log = await self.hold(await self.locate(key, any_workspace=any_workspace))
            try:
                with suppress(StoreError):  # the first write tries again, and reports it
                    await log.begin()
            except BaseException:
                await self.let_go(log)
                raise
        return log

    async def hold(self, key: SessionKey) -> Log:
        """Waits for the session's lock, which `let_go` gives back."""
        await self.store.lock(key)
        log = self._open.pop(key, None) or Log(self.store, key)
        try:
            await log.refresh()
        except BaseException:
            await self._unlock(key)
            raise
        return log

    async def let_go(self, log: Log) -> None:
        self._open[log.key] = log
        if len(self._open) > _KEPT_OPEN:
            self._open.pop(next(iter(self._open.copy())), None)  # other threads may be here too
        await self._unlock(log.key)

    async def _unlock(self, key: SessionKey) -> None:
        with anyio.CancelScope(shield=True):
            await self.store.unlock(key)

    @asynccontextmanager
    async def _naming(self, key: SessionKey, any_workspace: bool) -> AsyncIterator[None]:
        """Keeps hosts in two folders from each beginning a session of one name."""
        if not any_workspace:
            yield
            return
        await self.store.lock(name := replace(key, workspace=""))
        try:
            yield
        finally:
            await self._unlock(name)

    @asynccontextmanager
    async def changing(self, key: SessionKey) -> AsyncIterator[Log]:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self.store.lock(key)
        except TimeoutError:
            raise ConflictError(f"session '{key.id}' is in use; wait for its run to stop") from None
        try:
            yield Log(self.store, key)
        finally:
            await self._unlock(key)

    async def _copy(self, entries: Sequence[JsonObject], key: SessionKey) -> Session:
        check_session_name(key.id)
        async with self.changing(await self.locate(key)) as log:
            if (await log.refresh()).leaf is not None:
                raise ConflictError(f"there is a session '{key.id}' already; choose another name")
            header = log.tree.header()
            if entries[0]["type"] == "session":
                header["id"], entries = entries[0]["id"], entries[1:]
            await log.append([header, *entries])
        return Session.of(log.tree, log.tree.leaf)

    @property
    def _runtime_store(self) -> RuntimeSessionStore:
        return cast(RuntimeSessionStore, self.store)

    def _key(self, id: str, owner: OwnerFilter) -> SessionKey:
        return SessionKey(self.workspace, None if owner is ANY_OWNER else owner, id)

    async def _all_workspaces(self) -> set[str]:
        return {self.workspace, *await self._runtime_store.workspaces()}

    async def _stored_in(
        self, workspaces: set[str], owner: OwnerFilter
    ) -> builtins.list[StoredSession]:
        filters = () if owner is ANY_OWNER else (owner,)
        found = [
            stored
            for workspace in workspaces
            for stored in await self.store.sessions(workspace, *filters)
            if owner in (ANY_OWNER, stored.key.owner)  # whatever a host's store makes of `None`
        ]
        return sorted(found, key=lambda stored: -stored.updated_at)

    async def _had_a_turn_here(self, key: SessionKey) -> bool:
        with suppress(StoreError):  # one that cannot be opened must not hide the others
            tree = await Log(self.store, key).refresh(damaged_too=True)
            return any(of_run(entry, "cwd") == self.workspace for entry in tree.entries)
        return False

    async def _read(self, id: str, owner: OwnerFilter) -> Tree:
        """A sound session of just that name is opened without listing all the others."""
        check_session_name(id)
        key = self._key(id, owner)
        if self.restore_turns:
            await self.restore_turns(key)
        log = Log(self.store, await self.locate(key))
        tree = await log.refresh(damaged_too=True)
        if tree.leaf is not None and not tree.problems:
            return tree
        return await Log(self.store, await self._find(id, owner)).refresh()

    async def _find(self, id: str, owner: OwnerFilter) -> SessionKey:
        check_session_name(id)
        keys = [stored.key for stored in await self.stored(owner)]
        own = await self.locate(self._key(id, owner))
        if own in keys or await self._is_unlisted(own):
            return own
        exact = [key for key in keys if key.id == id]
        matches = exact or [key for key in keys if _is_short_for(id, key.id)]
        keys = list(dict.fromkeys(self._key(key.id, key.owner) for key in matches))
        if not keys:
            raise NotFoundError(f"there is no session '{id}'")
        if len(keys) > 1:
            some = (key.id + (f" (owner {key.owner})" if key.owner else "") for key in keys[:5])
            raise ConfigError(f"'{id}' could be more than one session: {', '.join(some)}")
        return await self.locate(keys[0])

    async def _is_unlisted(self, key: SessionKey) -> bool:
        """One that is evicted, or whose header is damaged, may still be known for this owner's."""
        try:
            found = await self.store.read(key)
        except SessionEvictedError:
            return True
        return found is not None and not found.is_unclaimed


def _is_short_for(prefix: str, id: str) -> bool:
    """Never for a name that a host chose, where `user-1` is no way to say `user-12`."""
    return len(prefix) >= _SHORTEST_PREFIX and id.startswith(prefix) and bool(_UUID.fullmatch(id))


def _entry(tree: Tree, prefix: str) -> JsonObject:
    ids = [id for id in tree.positions if prefix and id.startswith(prefix)]
    if not ids:
        raise NotFoundError(f"session '{tree.key.id}' has no entry '{prefix}'")
    if len(ids) > 1 and prefix not in ids:
        raise ConfigError(f"'{prefix}' begins more than one entry's id: {', '.join(ids[:5])}")
    return tree[prefix if prefix in ids else ids[0]]


def _message(message: object) -> JsonObject:
    try:
        checked = to_json(message)
    except BadValue as fault:
        raise ConfigError(f"this message cannot be stored: {fault}") from None
    if not (isinstance(checked, dict) and isinstance(checked.get("role"), str)):
        raise ConfigError("a message is an object with a 'role'")
    return checked
