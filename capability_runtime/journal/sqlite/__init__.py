"""Journals in one SQLite file, which any number of processes on one machine can share.

A write has reached the disk (WAL, `synchronous=FULL`) before its caller goes on.
"""

from capability_runtime.journal.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
