"""What a service writes may hold a conversation, so only its user may read it."""

import os


def private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)
