"""The store that keeps skills as folders.

NAME/SKILL.md                   a skill with no owner
.records/NAME-HASH.jsonl        what runs with no owner made of a skill
@owners/OWNER-HASH/             the same again for one owner, whom its `.owner` names
"""

import asyncio
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from capability_runtime.errors import ConflictError, StoreError
from capability_runtime.protocol.skills import SkillChange, SkillListing
from capability_runtime.services.skills.storage.disk import explained, make_folder, write_whole
from capability_runtime.services.skills.storage.folder import CACHES, FILE_NAMES, REVISION, Folder
from capability_runtime.services.skills.storage.names import file_name
from capability_runtime.specs.skills import Skill, SkillRecord
from capability_runtime.textfiles import append_line

_OWNERS, _OWNER, _RECORDS = "@owners", ".owner", ".records"
_PATIENCE_S = 60


class FileSkillStore:
    """Implements `SkillStore` for any number of processes that share a folder."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).absolute()
        self._folders: dict[str | None, Folder] = {}

    def names(self, *, shared: bool = False) -> set[str]:
        if shared:
            return self._of(None).listing().authored_names()
        return {name for it in (None, *self._owners()) for name in self._of(it).listing().skills}

    async def owners(self) -> list[str]:
        return await asyncio.to_thread(self._owners)

    async def listing(self, owner: str | None) -> SkillListing:
        return await asyncio.to_thread(self._of(owner).listing)

    async def change(self, owner: str | None, decide: SkillChange) -> Skill | None:
        return await asyncio.to_thread(self._change, owner, decide)

    async def delete(self, owner: str | None, name: str) -> bool:
        return await asyncio.to_thread(self._delete, owner, name)

    async def record(self, owner: str | None, name: str, record: SkillRecord) -> None:
        await asyncio.to_thread(self._record, owner, name, record)

    async def records(self, owner: str | None, name: str) -> list[SkillRecord]:
        return await asyncio.to_thread(self._records, owner, name)

    async def erase(self, owner: str) -> None:
        await asyncio.to_thread(self._remove_folder, self._of(owner).path)
        self._folders.pop(owner, None)

    async def erase_unowned_records(self) -> None:
        for name in (_RECORDS, CACHES):
            await asyncio.to_thread(self._remove_folder, self.root / name)

    def _remove_folder(self, folder: Path) -> None:
        with explained(self.root):
            if folder.exists():
                shutil.rmtree(folder)

    def _of(self, owner: str | None) -> Folder:
        if owner not in self._folders:
            path = self.root if owner is None else self.root / _OWNERS / file_name(owner)
            self._folders.setdefault(owner, Folder(path, owner, path / CACHES, may_be_skill=False))
        return self._folders[owner]

    def _owners(self) -> list[str]:
        owners = []
        for file in self.root.glob(f"{_OWNERS}/*/{_OWNER}"):
            with suppress(OSError, ValueError):
                owners.append(str(json.loads(file.read_bytes())))
        return sorted(set(owners))

    def _prepare(self, owner: str | None) -> Path:
        make_folder(path := self._of(owner).path)
        if owner is not None and not (path / _OWNER).exists():
            write_whole(path / _OWNER, json.dumps(owner))
        return path

    @contextmanager
    def _writing(self, owner: str | None) -> Iterator[SkillListing]:
        from filelock import FileLock, Timeout  # only a writer pays for the import

        with explained(self.root):
            path = self._prepare(owner)
            try:
                with FileLock(path / ".lock", _PATIENCE_S, mode=0o600):
                    yield self._of(owner).listing(fresh=True)
                    write_whole(path / REVISION, secrets.token_hex(8))
            except Timeout:
                raise StoreError(f"another process keeps {path} locked; try again") from None

    def _change(self, owner: str | None, decide: SkillChange) -> Skill | None:
        from capability_runtime.services.skills.storage import markdown  # YAML is slow to import

        with self._writing(owner) as listing:
            if (skill := decide(listing.skills)) is None:
                return None
            skill = markdown.storable(replace(skill, owner=owner))
            known = listing.skills.get(skill.name)
            folder = (known and known.folder) or self._of(owner).path / skill.name
            file = next((it for name in FILE_NAMES if (it := folder / name).exists()), None)
            if not known and folder.exists() and not _is_empty(folder):
                raise ConflictError(f"{folder} is in the way of skill '{skill.name}'; move it")
            if folder.name != skill.name:
                raise ConflictError(f"rename {folder} to '{skill.name}', its skill's name, first")
            skill = replace(skill, folder=folder)
            old = markdown.text_of(file) if file else ""
            write_whole(file or folder / FILE_NAMES[0], markdown.render(skill, old))
            return skill

    def _delete(self, owner: str | None, name: str) -> bool:
        if not self._of(owner).path.exists():
            return False
        with self._writing(owner) as listing:
            skill = listing.skills.get(name)
            self._records_file(owner, name).unlink(missing_ok=True)
            if skill and skill.folder:
                (os.unlink if skill.folder.is_symlink() else shutil.rmtree)(skill.folder)
            return skill is not None

    def _records_file(self, owner: str | None, name: str) -> Path:
        return self._of(owner).path / _RECORDS / f"{file_name(name)}.jsonl"

    def _record(self, owner: str | None, name: str, record: SkillRecord) -> None:
        with explained(self.root):
            self._prepare(owner)
            make_folder((file := self._records_file(owner, name)).parent)
            append_line(file, json.dumps(asdict(record)))

    def _records(self, owner: str | None, name: str) -> list[SkillRecord]:
        latest: dict[tuple[str, str], SkillRecord] = {}
        with explained(self.root), suppress(FileNotFoundError):
            for line in self._records_file(owner, name).read_bytes().split(b"\n"):
                with suppress(ValueError, TypeError):
                    record = SkillRecord(**json.loads(line))
                    latest.pop((record.kind, record.run_id), None)
                    latest[record.kind, record.run_id] = record
        return list(latest.values())


def _is_empty(folder: Path) -> bool:
    """But for what a writer that was killed may have left."""
    return folder.is_dir() and all(it.match(".*.tmp") for it in folder.iterdir())
