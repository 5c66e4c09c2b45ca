"""Detects immediately whether the holder of a lease is alive.

Each holder keeps a lock on a file of its own, which the system drops however the process ends.
Unlike a process id, that cannot be reused, and holds across containers. SQLite does the locking,
since it knows how on every system.
"""

import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from capability_runtime.os_fork import after_fork


def lock_file(file: Path, wait_s: float = 5.0) -> sqlite3.Connection:
    """Lock an empty file until the connection is closed. A forked child does not hold the lock."""
    lock = sqlite3.connect(file, timeout=wait_s, isolation_level=None, check_same_thread=False)
    lock.execute("PRAGMA journal_mode=OFF")
    lock.execute("BEGIN EXCLUSIVE")
    return lock


class LivenessLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = secrets.token_hex(8)
        self._lock: sqlite3.Connection | None = None
        after_fork(self._become_another_holder)

    def _become_another_holder(self) -> None:
        # Until this is closed, SQLite here believes the file locked, even once the parent is dead.
        if self._lock:
            self._lock.close()
        self.name, self._lock = secrets.token_hex(8), None

    def acquire(self) -> str:
        """Take the lock if it is not yet held, and return this holder's name."""
        if self._lock is None:
            self._folder.mkdir(exist_ok=True, mode=0o700)
            self._lock = lock_file(self._folder / self.name)
        return self.name

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._remove(self.name)

    def is_alive(self, holder: str) -> bool:
        if holder == self.name:
            return True
        file = self._folder / Path(holder).name
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            return file.exists()
        self._remove(file.name)
        return False

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()
