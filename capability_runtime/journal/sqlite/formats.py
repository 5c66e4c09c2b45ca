"""The tables of each format, and the migration from an older one.

To add a format, add the statements that make it out of the one before. Once released, they never
change. What has to be worked out from events is filled in by `migrate`, after all statements.
"""

from contextlib import suppress
from sqlite3 import Connection

from capability_runtime.errors import StoreError
from capability_runtime.journal.index import count_warnings
from capability_runtime.journal.sqlite import rows

_FORMATS = {
    1: """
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
""",
    2: """
ALTER TABLE runs ADD COLUMN warnings INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_with_warnings ON runs (key) WHERE warnings > 0
""",
}
FORMAT = max(_FORMATS)


def migrate(db: Connection, found: int) -> None:
    """Bring the tables from the format `found` to today's, within the caller's transaction."""
    for version in range(found + 1, FORMAT + 1):
        for statement in _FORMATS[version].split(";"):
            db.execute(statement)
    if found < 2:
        for (run_id,) in db.execute("SELECT id FROM runs").fetchall():
            with suppress(StoreError):  # a damaged run must not keep the others from opening
                if count := count_warnings(rows.select(db, run_id, 0, None)):
                    db.execute("UPDATE runs SET warnings = ? WHERE id = ?", (count, run_id))
    db.execute(f"PRAGMA user_version={FORMAT}")
