"""The file: its tables, its format version, and what its errors mean."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from capability_runtime.errors import StoreError
from capability_runtime.journal.codec import not_unicode

FORMAT = 1
APPLICATION_ID = 0x43505254  # "CPRT"

SEQ_BITS = 32
"""An event's key is its run's key and then its `seq`, so a run's events lie together, unindexed."""

_TABLES = """
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, capability TEXT NOT NULL,
    owner TEXT, status TEXT NOT NULL, created_at REAL NOT NULL, updated_at REAL NOT NULL,
    last_seq INTEGER NOT NULL DEFAULT 0, due_at REAL, cancel INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0, holder TEXT, lease_until REAL NOT NULL DEFAULT 0);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE TABLE events (
    key INTEGER PRIMARY KEY, ts REAL NOT NULL, type TEXT NOT NULL, path TEXT NOT NULL,
    data TEXT NOT NULL);
CREATE TABLE waits (
    run INTEGER NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, answer TEXT,
    PRIMARY KEY (run, id));
CREATE INDEX answered_waits ON waits (run) WHERE answer IS NOT NULL;
CREATE TABLE blobs (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE blob_uses (run INTEGER NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run, hash))
    WITHOUT ROWID;
CREATE INDEX uses_by_blob ON blob_uses (hash)
"""


def connect(path: Path, timeout_s: float) -> sqlite3.Connection:
    """Makes the file if there is none. One that is not ours, or is newer, is left as it is."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    db = sqlite3.connect(path, timeout=timeout_s, isolation_level=None)
    try:
        db.execute("PRAGMA synchronous=FULL")
        if _is_new(db, path):
            _create(db, path, time.monotonic() + timeout_s)
    except BaseException:
        db.close()
        raise
    return db


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    owner, format, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, format, tables) == (0, 0, 0):
        return True
    if owner != APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database; choose another state folder")
    if format > FORMAT:
        raise StoreError(
            f"{path} has format {format}, which is newer than the format {FORMAT} that this "
            "release reads; upgrade capability_runtime"
        )
    return False


def _create(db: sqlite3.Connection, path: Path, deadline: float) -> None:
    while True:
        try:
            db.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:  # this pragma does not wait for a lock
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    db.execute("BEGIN IMMEDIATE")
    if _is_new(db, path):  # or another process was quicker
        for statement in _TABLES.split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA application_id={APPLICATION_ID}")
        db.execute(f"PRAGMA user_version={FORMAT}")
    db.execute("COMMIT")


def explain(error: Exception, path: Path) -> StoreError:
    if isinstance(error, StoreError):
        return error
    if isinstance(error, UnicodeEncodeError):
        return not_unicode(error)
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return StoreError(f"{path} is locked by another program; close that, then try again")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreError(f"cannot write to {path} ({error}); free some space, then try again")
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return StoreError(
                f"{path} is damaged ({error}) and has been left as it is; "
                "restore it from a backup, or move it away to start afresh"
            )
    return StoreError(f"cannot use {path} ({error}); check the state folder and its permissions")
