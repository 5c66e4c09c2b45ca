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
        suspects = [number for number in pages.of_btrees() if pages.leftovers(number)]
        for start in range(0, len(suspects), _PAGES_AT_ONCE):
            batch = suspects[start : start + _PAGES_AT_ONCE]
            _require(_keep_trying(partial(_wipe, db, other, pages, batch), timeout_s))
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

    def of_btrees(self) -> Iterator[int]:
        count = os.fstat(self.file.fileno()).st_size // self._size
        return filter(self.is_btree, range(3, count + 1))

    def is_btree(self, number: int) -> bool:
        lock_page = _LOCK_BYTE // self._size + 1
        pointer_map = number - (number - 2) % (self._size // 5 + 1)
        pointer_map += pointer_map == lock_page
        if number <= pointer_map or number == lock_page:
            return False
        entry = self._read(pointer_map, 5 * (number - pointer_map - 1), 1)
        return bool(entry) and entry[0] in _BTREE_ENTRIES

    def leftovers(self, number: int) -> range | None:
        """Where in the file a b-tree page's unallocated space lies, unless that is all zeros."""
        page = self._read(number, 0, self._size)
        if len(page) < self._size or page[0] not in _HEADER_SIZES:
            return None
        cells, content = struct.unpack_from(">HH", page, 3)
        start, end = _HEADER_SIZES[page[0]] + 2 * cells, min(content or 65536, self._size)
        if start >= end or page[start:end] == bytes(end - start):
            return None
        return range((offset := (number - 1) * self._size) + start, offset + end)

    def _read(self, number: int, offset: int, length: int) -> bytes:
        self.file.seek((number - 1) * self._size + offset)
        return self.file.read(length)


def _wipe(
    db: sqlite3.Connection, other: sqlite3.Connection, pages: _Pages, numbers: list[int]
) -> bool:
    # With the write lock held and all of the WAL copied, nothing else can write to the file.
    db.execute("BEGIN IMMEDIATE")
    if not checkpoint(other, timeout_s=0.05):
        db.execute("ROLLBACK")
        return False
    for number in numbers:
        if pages.is_btree(number) and (space := pages.leftovers(number)):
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
