"""Clears deleted rows out of the tables, as far as their owner can without stopping any run."""

from capability_runtime.journal.postgres.pool import Pool

REWRITTEN_UP_TO = 8 * 2**20
REWRITTEN_IF_ASKED_UP_TO = 256 * 2**20
"""A rewrite locks a table, so it is only for those that are small enough to take a moment."""

_TABLES = """
SELECT oid::regclass::text FROM pg_class
WHERE relnamespace = 'caprt'::regnamespace AND relkind = 'r' AND pg_total_relation_size(oid) <= %s
"""
_ORPHANS = "DELETE FROM ended_turns WHERE NOT EXISTS (SELECT FROM runs WHERE key = run)"


async def compact(pool: Pool, *, rewrite: bool) -> None:
    await pool.query(_ORPHANS)
    rewritten = REWRITTEN_IF_ASKED_UP_TO if rewrite else REWRITTEN_UP_TO
    # A plain vacuum reads only the pages that have changed, and gives back those at a table's end.
    for options, largest in (("", 2**62), ("(FULL, SKIP_LOCKED)", rewritten)):
        for (table,) in await pool.query(_TABLES, [largest]):
            await pool.query(f"VACUUM {options} {table}")
