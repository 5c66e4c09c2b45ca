"""Journals in a PostgreSQL database, which processes on any number of machines can share.

`store` says what to ask. `database` opens a `link` on demand: a thread that has a `pool` for reads,
a `writer` whose batches are each one commit, and a `heartbeat` that listens and shows it is alive.
The tables, and the rules that must hold between processes, are SQL in `formats/`.
"""

from capability_runtime.journal.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
