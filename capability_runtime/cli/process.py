"""The event loop, signals and exit of a process that runs other people's code."""

import asyncio
import atexit
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import anyio

T = TypeVar("T")

_LINGER_S = 0.5


def repair_streams() -> None:
    """Repair the standard streams that the process was started with."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)  # it was closed, and the journal must not take its place
    os.close(fd)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for help under the C locale


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Act like `asyncio.run`, but do not wait for threads that a function has left behind."""
    loop = asyncio.new_event_loop()
    main = loop.create_task(coroutine)
    main.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        return loop.run_until_complete(main)
    finally:
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=_LINGER_S))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


@contextmanager
def on_stop_signals(handle: Callable[[], object], *, only_ctrl_c: bool = False) -> Iterator[None]:
    """Call `handle` on a stop signal, even while a function blocks the event loop."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    numbers = [signal.SIGINT] if only_ctrl_c else numbers
    before = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stopping() -> Iterator[anyio.CancelScope]:
    """Yield a scope that a stop signal cancels. A second signal ends the process at once."""
    loop, scope, is_stopping = asyncio.get_running_loop(), anyio.CancelScope(), False

    def stop() -> None:
        nonlocal is_stopping
        if is_stopping:
            os._exit(130)  # no worse for the journal than a crash
        is_stopping = True
        loop.call_soon_threadsafe(scope.cancel)

    with on_stop_signals(stop):
        yield scope


def exit_despite_threads(status: int) -> None:
    """End the process now if an abandoned thread would keep Python from exiting."""
    deadline = time.monotonic() + _LINGER_S
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                # Python runs exit hooks only after it has joined every thread, and has no public
                # way to skip that. The hooks flush spans, logs and the user's own buffers.
                atexit._run_exitfuncs()
                os._exit(status)
