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
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import anyio

P = ParamSpec("P")
T = TypeVar("T")

_LINGER_S = 0.5


def prepare() -> None:
    """Mends the standard streams that the process was started with."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)  # it was closed, and the journal must not take its place
    os.close(fd)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for help under the C locale


def blocking(command: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Like `asyncio.run`, but that would wait for every thread that a function left behind."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.new_event_loop()
        main = loop.create_task(command(*args, **kwargs))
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

    return run


@contextmanager
def on_stop_signals(handle: Callable[[], object]) -> Iterator[None]:
    """Not the loop's own handlers, which a function that blocks the loop would silence."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stopping() -> Iterator[anyio.CancelScope]:
    """A scope to enter, which a stop signal cancels. A second signal ends the process at once."""
    loop, scope, signals = asyncio.get_running_loop(), anyio.CancelScope(), list[None]()

    def stop() -> None:
        if signals:
            os._exit(130)  # no worse for the journal than a crash
        signals.append(None)
        loop.call_soon_threadsafe(scope.cancel)

    with on_stop_signals(stop):
        yield scope


@contextmanager
def on_ctrl_c(handle: Callable[[], object] | None) -> Iterator[None]:
    """Gives Ctrl-C another meaning than the other stop signals have. `None` leaves it be."""
    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, (lambda *_: handle()) if handle else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def leave(status: int) -> None:
    """Ends the process if a thread would keep Python from doing so."""
    deadline = time.monotonic() + _LINGER_S
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                atexit._run_exitfuncs()
                os._exit(status)
