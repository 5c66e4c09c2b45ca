"""What lets a runtime work in both processes after `os.fork`, as under gunicorn or Celery.

A child has a copy of every object, but of the threads only the one that forked. So each part that
has threads, connections or runs under way leaves them to the parent, and starts afresh.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

_RESETS = WeakKeyDictionary[object, Callable[[Any], object]]()


def around_fork(
    before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]
) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def after_fork(method: Callable[[], object]) -> None:
    """Call a method in each child, for as long as its object lives. An object has one such."""
    bound = cast(MethodType, method)
    _RESETS[bound.__self__] = bound.__func__


def fork_lock() -> AbstractContextManager[object]:
    """Make a lock that a fork waits for. It lasts as long as the process, so make it at import."""
    lock = threading.RLock()
    around_fork(lock.acquire, lock.release, lock.release)
    return lock


def leave_to_parent(*objects: object) -> None:
    """Keep objects from being finalized in this child, even when it exits.

    Their clean-up would end the parent's subprocesses, locks and connections.
    """
    if any(objects):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def _reset_all() -> None:
    for owner, reset in list(_RESETS.items()):
        reset(owner)


around_fork(lambda: None, lambda: None, _reset_all)
