"""Gives back the space of deleted rows, and wipes the copies of them that SQLite leaves behind.

`secure_delete` overwrites a row where it lies. But when SQLite rearranges a page, it can leave old
copies of rows in the page's unallocated space, and in SQL only `VACUUM` removes those, by locking
and rewriting the whole file. So this module finds such pages, and zeroes that space itself.
See "B-tree Pages" and "Pointer Map or Ptrmap Pages" in https://www.sqlite.org/fileformat2.html.

It is a program, `compaction.py FILE TIMEOUT_S`, and imports only the standard library. It needs a
process of its own, because closing a file drops every POSIX lock that the process has on it.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from io import FileIO

_PAGES_AT_ONCE = 1000
_PAUSE_S = 0.02  # between transactions, so that other writers get their turn
_INCREMENTAL = 2
_BTREE_ENTRIES = (1, 5)  # in a pointer map: a root page, and any other b-tree page
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a b-tree page's first byte
_LOCK_BYTE = 1 << 30


def enable_shrinking(db: sqlite3.Connection) -> None:
    """Rewrite a file that was made without `auto_vacuum`. That also drops all that was deleted."""
    if db.execute("PRAGMA auto_vacuum").fetchone() != (_INCREMENTAL,):
        db.execute("PRAGMA auto_vacuum=INCREMENTAL")
        db.execute("VACUUM")


def checkpoint(db: sqlite3.Connection, timeout_s: float) -> bool:
    """Copy all commits so far from the WAL into the file, without holding up any writer.

    Returns false if a reader needed the file's older state for all of that time.
    """
    wanted = sys.maxsize

    def attempt() -> bool:
        nonlocal wanted
        is_busy, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        wanted = wanted if is_busy else min(wanted, frames)
        return bool(copied >= wanted)

    return _keep_trying(attempt, timeout_s)


def compact(path: str, timeout_s: float) -> None:
    def connect(wait_s: float) -> closing[sqlite3.Connection]:
        db = sqlite3.connect(path, timeout=wait_s, isolation_level=None)
        db.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        return closing(db)

    # The file is closed last, when the connections no longer need their locks.
    with FileIO(path, "r+") as file, connect(timeout_s) as db, connect(timeout_s) as other:
        other.execute("PRAGMA busy_timeout=50")  # a truncation holds up writers while it waits
        enable_shrinking(db)
        _shrink(db)
        _require(checkpoint(db, timeout_s))
        pages = _Pages(file, db.execute("PRAGMA page_size").fetchone()[0])
        for group in pages.groups():
            if any(pages.leftovers(group)):  # a first look, which needs no lock
                _require(_keep_trying(partial(_wipe, db, other, pages, group), timeout_s))
                time.sleep(_PAUSE_S)
        truncate = "PRAGMA wal_checkpoint(TRUNCATE)"
        _require(_keep_trying(lambda: not other.execute(truncate).fetchone()[0], timeout_s))


def _shrink(db: sqlite3.Connection) -> None:
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    for done in range(0, free, _PAGES_AT_ONCE):
        time.sleep(_PAUSE_S if done else 0)
        db.executescript(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({_PAGES_AT_ONCE}); COMMIT")


class _Pages:
    """The file's pages, numbered from 1."""

    def __init__(self, file: FileIO, size: int) -> None:
        self.file, self._size = file, size

    def groups(self) -> Iterator[range]:
        """Each is a pointer map's page, followed by the pages whose kinds it lists."""
        count, step = os.fstat(self.file.fileno()).st_size // self._size, self._size // 5 + 1
        lock_page = _LOCK_BYTE // self._size + 1
        return (range(n + (n == lock_page), n + step) for n in range(2, count + 1, step))

    def leftovers(self, group: range) -> Iterator[range]:
        """Where in the file the b-tree pages have unallocated space that is not all zeros."""
        size = self._size
        offset = self.file.seek((group.start - 1) * size)
        data = self.file.read(len(group) * size)
        for at, kind in zip(range(size, len(data), size), data[:size:5], strict=False):
            if kind in _BTREE_ENTRIES and data[at] in _HEADER_SIZES:
                cells, content = struct.unpack_from(">HH", data, at + 3)
                start = at + _HEADER_SIZES[data[at]] + 2 * cells
                end = at + min(content or 65536, size)
                if start < end and data[start:end] != bytes(end - start):
                    yield range(offset + start, offset + end)


def _wipe(db: sqlite3.Connection, other: sqlite3.Connection, pages: _Pages, group: range) -> bool:
    # With the write lock held and all of the WAL copied, nothing else can write to the file.
    db.execute("BEGIN IMMEDIATE")
    if not checkpoint(other, timeout_s=0.05):
        db.execute("ROLLBACK")
        return False
    for space in pages.leftovers(group):
        pages.file.seek(space.start)
        pages.file.write(bytes(len(space)))
    os.fsync(pages.file.fileno())
    # A commit makes other connections drop their cached pages, which they could write back.
    db.execute(f"PRAGMA user_version={db.execute('PRAGMA user_version').fetchone()[0]}")
    db.execute("COMMIT")
    return True


def _keep_trying(attempt: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_S)
    return True


def _require(is_done: bool) -> None:
    if not is_done:
        raise TimeoutError("another program is in the middle of reading it")


if __name__ == "__main__":
    try:
        compact(sys.argv[1], float(sys.argv[2]))
    except (sqlite3.Error, OSError) as error:
        sys.exit(str(error))
