"""Frees the space of deleted rows, and leaves none of their text in the file or its WAL.

`secure_delete` overwrites a row where it lies. But when SQLite rearranges a page, it can leave old
copies of rows in the page's unused space, and only a rewrite of the whole file removes those.
"""

import sqlite3
import sys
import time
from collections.abc import Callable

REWRITTEN_UP_TO = 8 * 2**20
"""A rewrite blocks other writers, so a larger file is rewritten only on request."""

_PAGES_AT_ONCE = 1000
_PAUSE_S = 0.02  # between transactions, so that other writers get their turn
_INCREMENTAL = 2


def enable_shrinking(db: sqlite3.Connection) -> None:
    """Rewrite a file that was made without `auto_vacuum`. That also drops all that was deleted."""
    if db.execute("PRAGMA auto_vacuum").fetchone() != (_INCREMENTAL,):
        db.execute("PRAGMA auto_vacuum=INCREMENTAL")
        db.execute("VACUUM")


def checkpoint(db: sqlite3.Connection, timeout_s: float) -> bool:
    """Copy all commits so far from the WAL into the file, without blocking any writer.

    Returns false if a reader needed the file's older state for all of that time.
    """
    wanted = sys.maxsize

    def attempt() -> bool:
        nonlocal wanted
        is_busy, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        wanted = wanted if is_busy else min(wanted, frames)
        return bool(copied >= wanted)

    return _poll(attempt, timeout_s)


def compact(db: sqlite3.Connection, timeout_s: float, *, rewrite: bool) -> bool:
    """Compact the file. Returns false if a reader kept deleted text in the WAL throughout."""
    db.execute(f"PRAGMA busy_timeout={int(timeout_s * 1000)}")
    enable_shrinking(db)
    (size,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    if rewrite or size <= REWRITTEN_UP_TO:
        db.execute("VACUUM")
    else:
        _shrink(db)
    db.execute("PRAGMA busy_timeout=50")  # a truncation blocks writers while it waits
    truncate = "PRAGMA wal_checkpoint(TRUNCATE)"
    return _poll(lambda: not db.execute(truncate).fetchone()[0], timeout_s)


def _shrink(db: sqlite3.Connection) -> None:
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    for done in range(0, free, _PAGES_AT_ONCE):
        time.sleep(_PAUSE_S if done else 0)
        db.executescript(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({_PAGES_AT_ONCE}); COMMIT")


def _poll(attempt: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_S)
    return True
