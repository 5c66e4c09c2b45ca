"""Sessions as files: `FOLDER/ID.jsonl`, with a longer name where that is taken or cannot be."""

import asyncio
import dataclasses
import glob
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio

from capability_runtime.errors import StoreError
from capability_runtime.protocol.sessions import SessionKey, SessionLines, StoredSession
from capability_runtime.services.sessions import jsonl, names
from capability_runtime.services.sessions.queues import Queues
from capability_runtime.services.sessions.tree import of_run
from capability_runtime.services.sessions.workspaces import WorkspaceIndex
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter
from capability_runtime.specs.values import JsonObject

if TYPE_CHECKING:
    from filelock import BaseFileLock

T = TypeVar("T")

_POLL_S = 0.02


class FileSessionStore:
    """Makes no file until a session is locked. Its locks are the system's, so they die with us."""

    def __init__(self, root: str | PathLike[str]) -> None:
        self._root = Path(root).absolute()
        self._index, self._queues = WorkspaceIndex(self._root), Queues()
        self._held: dict[SessionKey, BaseFileLock] = {}

    async def lock(self, key: SessionKey) -> None:
        await self._queues.enter(key)
        try:
            with self._faults():
                lock = self._file_lock(names.fingerprint(key))
                while not _take(lock):
                    await asyncio.sleep(_POLL_S)
        except BaseException:
            self._queues.leave(key)
            raise
        self._held[key] = lock

    async def unlock(self, key: SessionKey) -> None:
        try:
            self._held.pop(key).release()
        finally:
            self._queues.leave(key)

    async def read(self, key: SessionKey, cursor: object = None) -> SessionLines | None:
        def read() -> SessionLines | None:
            with suppress(FileNotFoundError):
                if path := self._locate(key):
                    found = jsonl.read(path, cursor)
                    is_plain = found.is_whole and path.name != names.own_name(key)
                    is_unclaimed = is_plain and not jsonl.header(jsonl.opening(path, 1))
                    return dataclasses.replace(found, is_unclaimed=is_unclaimed)
            return None

        return await self._in_thread(read)

    async def append(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        def append() -> None:
            if path := self._locate(key):
                jsonl.append(path, entries)
            else:
                self._create(key, entries)

        await self._in_thread(append)

    async def replace(self, key: SessionKey, entries: Sequence[JsonObject]) -> str | None:
        def replace() -> str | None:
            if not (path := self._locate(key)):
                self._create(key, entries)
                return None
            kept = shutil.copy2(path, f"{path}.{time.time_ns()}.bak")
            jsonl.write(path, entries)
            return kept

        return await self._in_thread(replace)

    async def delete(self, key: SessionKey) -> None:
        def delete() -> None:
            if path := self._locate(key):
                path.with_suffix(".draft").unlink(missing_ok=True)
                for file in (*path.parent.glob(f"{glob.escape(path.name)}.[0-9]*.bak"), path):
                    file.unlink()

        await self._in_thread(delete)

    async def sessions(self, workspace: str, owner: OwnerFilter = ANY_OWNER) -> list[StoredSession]:
        def scan() -> Iterator[StoredSession]:
            for path in self._folder(workspace).glob(f"*{names.SUFFIX}"):
                with suppress(FileNotFoundError, IsADirectoryError, UnicodeError):
                    opening = jsonl.opening(path)
                    key = _key_of(path, opening, workspace)
                    is_wanted = key.workspace == workspace and owner in (ANY_OWNER, key.owner)
                    if is_wanted and self._locate(key) == path:
                        yield StoredSession(key, path.stat().st_mtime, opening)

        return await self._in_thread(lambda: sorted(scan(), key=lambda it: -it.updated_at))

    async def workspaces(self) -> list[str]:
        return sorted(await self._in_thread(self._index.read))

    async def find(self, key: SessionKey) -> list[SessionKey]:
        def find() -> list[SessionKey]:
            written_at = {}
            for workspace in {key.workspace, *self._index.read()}:
                candidate = SessionKey(workspace, key.owner, key.id)
                with suppress(FileNotFoundError):
                    if path := self._locate(candidate):
                        written_at[candidate] = path.stat().st_mtime
            return sorted(written_at, key=written_at.__getitem__, reverse=True)

        return await self._in_thread(find)

    async def erase_remains(self, owner: str | None, run_ids: Collection[str]) -> None:
        def erase() -> None:
            for folder in self._index.folders():
                for path in folder.glob("*"):  # also backups, and drafts that a crash has left
                    with suppress(FileNotFoundError, IsADirectoryError):
                        if _belongs_to(path, owner, run_ids):
                            path.unlink()
                # A workspace's path may hold the owner's name.
                with self._file_lock("naming"), suppress(FileNotFoundError):
                    if not any(folder.iterdir()):
                        self._index.clear()
                        folder.rmdir()

        await self._in_thread(erase)

    def _folder(self, workspace: str) -> Path:
        return self._root / names.folder_name(workspace)

    def _locate(self, key: SessionKey) -> Path | None:
        folder = self._folder(key.workspace)
        if (path := folder / names.own_name(key)).exists():
            return path
        if not (name := names.plain_name(key.id)) or not (path := folder / name).is_file():
            return None
        opening = jsonl.opening(path, 1)
        # Without its header it could be anybody's, and to say so beats starting afresh in silence.
        is_ours = not jsonl.header(opening) or _key_of(path, opening, key.workspace) == key
        return path if is_ours else None

    def _create(self, key: SessionKey, entries: Sequence[JsonObject]) -> None:
        folder, name = self._folder(key.workspace), names.plain_name(key.id)
        with self._file_lock("naming"):
            folder.mkdir(exist_ok=True, mode=0o700)
            self._index.add(key.workspace)
            is_free = name and not (folder / name).exists()
            jsonl.write(folder / (name if name and is_free else names.own_name(key)), entries)

    def _file_lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock  # few runs have a session

        self._root.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        for folder in (self._root, self._root / names.LOCKS):
            folder.mkdir(exist_ok=True, mode=0o700)
        return FileLock(folder / name, mode=0o600, thread_local=False)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """A cancellation waits for the thread, or the lock could be let go under a write."""
        future = asyncio.get_running_loop().run_in_executor(None, work)
        try:
            with self._faults():
                return await asyncio.shield(future)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True), suppress(OSError, StoreError):
                await future
            raise

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot use {error.filename or self._root}: {error.strerror or error}; "
                "check the state folder's permissions and free space"
            ) from error


def _take(lock: "BaseFileLock") -> bool:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    return True


def _belongs_to(path: Path, owner: str | None, run_ids: Collection[str]) -> bool:
    opening = jsonl.opening(path)
    if header := jsonl.header(opening):
        return header.get("owner") == owner
    return any(of_run(entry, "id") in run_ids for entry in opening)


def _key_of(path: Path, opening: Sequence[JsonObject], workspace: str) -> SessionKey:
    """A plain file name is the id, so that a copy under another name is another session."""
    header = jsonl.header(opening)
    id, owner = str(header.get("id", path.stem)), header.get("owner")
    is_named_inside = "~" in path.stem or id.casefold() == path.stem.casefold()
    cwd = str(Path(header.get("cwd", workspace)))
    return SessionKey(
        cwd, None if owner is None else str(owner), id if is_named_inside else path.stem
    )
