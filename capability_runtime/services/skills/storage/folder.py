"""A folder of skills, in which a file is read only when it has changed."""

import json
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from capability_runtime.errors import ConfigError, Problem
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.skills import SkillListing
from capability_runtime.services.skills.storage.disk import write_whole
from capability_runtime.specs.skills import Skill
from capability_runtime.specs.values import canonical, digest
from capability_runtime.textfiles import Unreadable

FILE_NAMES = ("SKILL.md", "skill.md")
CACHES = ".cache"
REVISION = ".revision"
"""A store rewrites this file with each change, so that other processes notice at once."""
MANY = 200
"""From this many skills on, a folder has a cache, and edits by hand are looked for less often."""
SWEEP_S = 5.0
_DEPTH = 3
_CACHE_FORMAT = 1


class _Entry(NamedTuple):
    signature: list[int]
    content: Skill | Problem


class Folder:
    """Its methods block, and any thread may call them."""

    def __init__(
        self, path: Path, owner: str | None, caches: Path | None, *, may_be_skill: bool
    ) -> None:
        self.path, self._owner, self._may_be_skill = path, owner, may_be_skill
        self._cache = caches and caches / f"{digest(canonical(str(path)))}.json"
        self._entries: dict[str, _Entry] | None = None
        self._listing = SkillListing()
        self._stamp: object = None
        self._swept_at = 0.0
        self._reset_locks()
        after_fork(self._reset_locks)

    def _reset_locks(self) -> None:
        self._lock = threading.Lock()

    def listing(self, *, fresh: bool = False) -> SkillListing:
        with self._lock:
            stamp = self._read_stamp()
            is_recent = time.monotonic() - self._swept_at < SWEEP_S
            if fresh or stamp != self._stamp or not is_recent or len(self._entries or ()) < MANY:
                self._sweep()
                self._stamp, self._swept_at = stamp, time.monotonic()
            return self._listing

    def _read_stamp(self) -> object:
        changed = revision = None
        with suppress(OSError):
            changed = self.path.stat().st_mtime_ns
            revision = (self.path / REVISION).read_bytes()
        return changed, revision

    def _sweep(self) -> None:
        known = self._read_cache() if self._entries is None else self._entries
        entries, read = {}, 0
        for file, signature in _skill_files(str(self.path), _DEPTH, self._may_be_skill):
            if file in known and known[file].signature == signature:
                entries[file] = known[file]
            else:
                entries[file], read = _Entry(signature, self._read(file, signature)), read + 1
        is_changed = read or len(entries) != len(known)
        if is_changed or self._entries is None:
            listing = _listing_of(entries)
            for problem in set(listing.problems) - set(self._listing.problems):
                log("warning", "skill.skipped", file=problem.file, problem=str(problem))
            # A later process reads the few files that are newer than the cache for itself.
            if len(entries) >= MANY and (read >= MANY or (read and self._entries is None)):
                self._write_cache(entries)
            self._entries, self._listing = entries, listing

    def _read(self, file: str, signature: list[int]) -> Skill | Problem:
        if not signature:
            return Problem("cannot read this; check its kind and its permissions", file)
        if not self._may_be_skill and Path(file).parent == self.path:
            return Problem("move it into a folder of its own, named as the skill is", file)
        from capability_runtime.services.skills.storage import markdown  # YAML is slow to import

        try:
            return markdown.read(Path(file), self._owner)
        except Unreadable as fault:
            return fault.problem
        except Exception as error:  # the YAML library's, on a file that anyone may have written
            return Problem(f"not valid YAML: {error}", file)

    def _read_cache(self) -> dict[str, _Entry]:
        with suppress(OSError, ValueError, TypeError, AttributeError, ConfigError):
            format, rows = json.loads(self._cache.read_bytes()) if self._cache else (None, [])
            return {
                file: _Entry(signature, Skill.from_dict(it) if type(it) is dict else Problem(*it))
                for file, signature, it in (rows if format == _CACHE_FORMAT else [])
            }
        return {}

    def _write_cache(self, entries: dict[str, _Entry]) -> None:
        if self._cache:
            rows = [
                (file, signature, it.to_dict() if isinstance(it, Skill) else astuple(it))
                for file, (signature, it) in entries.items()
            ]
            with suppress(OSError):  # it only saves time
                write_whole(self._cache, json.dumps([_CACHE_FORMAT, rows]))


def _skill_files(
    folder: str, depth: int, may_be_skill: bool = True
) -> Iterator[tuple[str, list[int]]]:
    """Each with a signature that changes when it does, or an empty one if it cannot be read."""
    try:
        for name in FILE_NAMES:
            with suppress(FileNotFoundError):
                it = os.stat(file := os.path.join(folder, name))
                signature = [it.st_mtime_ns, it.st_ctime_ns, it.st_size, it.st_ino]
                yield file, signature if stat.S_ISREG(it.st_mode) else []
                if may_be_skill:
                    return  # what lies beneath are its own files
                break
        inner = sorted(os.listdir(folder)) if depth else []
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        yield folder, []
        return
    for name in inner:
        if not name.startswith((".", "@")) and name != "node_modules":
            yield from _skill_files(os.path.join(folder, name), depth - 1)


def _listing_of(entries: dict[str, _Entry]) -> SkillListing:
    skills: dict[str, Skill] = {}
    problems = []
    for file, (_, content) in entries.items():
        if isinstance(content, Problem):
            problems.append(content)
        elif (first := skills.setdefault(content.name, content)) is not content:
            problems.append(Problem(f"the name '{first.name}' is taken by {first.folder}", file))
    return SkillListing(skills, problems)
