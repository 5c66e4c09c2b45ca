"""What lets a runtime work in both processes after `os.fork`, as under gunicorn or Celery.

A child has a copy of every object, but of the threads only the one that forked. So each part that
has threads, connections or runs under way leaves them to the parent, and starts afresh.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

_IMPORT_S = 5.0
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


def leave_to_parent(*objects: object) -> None:
    """Keep objects from being finalized in this child, even when it exits.

    Their clean-up would end the parent's subprocesses, locks and connections.
    """
    if any(objects):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def _wait_for_imports() -> None:
    """A child would wait for ever for an import that a run had begun on another thread."""
    deadline, me = time.monotonic() + _IMPORT_S, threading.get_ident()
    while time.monotonic() < deadline and any(
        _is_our_import(frame) for thread, frame in sys._current_frames().items() if thread != me
    ):
        time.sleep(0.005)


def _is_our_import(innermost: FrameType) -> bool:
    frames = traceback.walk_stack(innermost)
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames}
    return {"importlib", "capability_runtime"} <= packages


def _reset_all() -> None:
    for owner, reset in list(_RESETS.items()):
        reset(owner)


around_fork(_wait_for_imports, lambda: None, _reset_all)
