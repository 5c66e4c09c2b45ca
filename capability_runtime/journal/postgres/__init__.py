"""Journals in a PostgreSQL database, which processes on any number of machines can share.

`store` builds the queries. `database` starts an I/O thread on demand, which holds a pool of
connections from `connector`, a `writer` that commits in batches, and a `heartbeat`. The tables, and
the rules that must hold between processes, are SQL in `formats/`.
"""

from capability_runtime.journal.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
