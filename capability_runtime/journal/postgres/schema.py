"""Readies each new connection, and brings the tables up to this release's format.

`formats/N.sql` makes format N out of the one before it. Once released, a file never changes.
"""

from importlib.resources import files
from typing import Any, TypeAlias

from psycopg import AsyncConnection

from capability_runtime.errors import StoreError

FORMAT = 1
OLDEST_SERVER = 14

Row: TypeAlias = tuple[Any, ...]
Connection: TypeAlias = AsyncConnection[Row]

_MIGRATION_LOCK = 0x43505254_00000001  # "CPRT"
# A plan is kept, and one that was made while a table was small must not scan it once it is large.
_SETTINGS = """
SET search_path = caprt; SET default_transaction_isolation = 'read committed';
SET enable_seqscan = off; SET jit = off; SET client_min_messages = error
"""
_NOTE_ERA = """
INSERT INTO era (server_start) VALUES (pg_postmaster_start_time()) ON CONFLICT (one) DO UPDATE
SET server_start = excluded.server_start, began = now()
WHERE era.server_start <> excluded.server_start
"""


async def prepare(db: Connection, place: str) -> None:
    if (version := db.info.server_version // 10_000) < OLDEST_SERVER:
        raise StoreError(f"{place} is PostgreSQL {version}; use {OLDEST_SERVER} or later")
    if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{place} has the encoding {encoding}, which cannot hold all text; "
            "use a database made with `createdb --encoding UTF8 --template template0`"
        )
    await db.execute(_SETTINGS)
    if await _format(db, place) < FORMAT:
        # Not the transaction's own lock: only a new one is sure to see what the last holder made.
        await db.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        async with db.transaction():
            await _migrate(db, await _format(db, place))
        await db.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])
    await db.execute(_NOTE_ERA)


async def _format(db: Connection, place: str) -> int:
    sql = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('caprt')"
    if not (tables := await (await db.execute(sql)).fetchall()):
        return 0
    if ("caprt_format",) not in tables:
        raise StoreError(
            f"the schema caprt in {place} holds some other program's tables; use another database"
        )
    ((found,),) = await (await db.execute("SELECT max(version) FROM caprt_format")).fetchall()
    if found > FORMAT:
        raise StoreError(
            f"{place} has format {found}, which is newer than the format {FORMAT} that this "
            "release reads; upgrade capability_runtime"
        )
    return int(found)


async def _migrate(db: Connection, found: int) -> None:
    if not found:
        # IF NOT EXISTS would need the right to make one even where an administrator has.
        if await (await db.execute("SELECT WHERE to_regnamespace('caprt') IS NULL")).fetchall():
            await db.execute("CREATE SCHEMA caprt")
        await db.execute("CREATE TABLE caprt_format (version int PRIMARY KEY)")
    for version in range(found + 1, FORMAT + 1):
        await db.execute((files(__package__) / "formats" / f"{version}.sql").read_bytes())
        await db.execute("INSERT INTO caprt_format VALUES (%s)", [version])
