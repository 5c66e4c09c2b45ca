"""The terminal's input: whether this process may read it, its echo, and reading a line."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import termios


def is_ours() -> bool:
    """Return whether stdin is a terminal that may be read. A background job would be stopped."""
    if sys.platform == "win32" or not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not this process's controlling terminal
        return True


@contextmanager
def muted() -> Iterator[None]:
    """Turn off the echo, since an echoed key would leave part of the live tree behind."""
    had_echo = _set_echo(False)
    try:
        yield
    finally:
        if had_echo:
            _set_echo(True)


def _set_echo(wanted: bool) -> bool:
    """Turn the echo on or off, and return whether it was on."""
    if sys.platform != "win32" and is_ours():
        with suppress(termios.error):
            modes = termios.tcgetattr(sys.stdin)
            was_on = bool(modes[3] & termios.ECHO)
            modes[3] = modes[3] | termios.ECHO if wanted else modes[3] & ~termios.ECHO
            termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
            return was_on
    return False


def discard() -> None:
    """Drop what has been typed but not read."""
    if sys.platform != "win32":
        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_line() -> str | None:
    """Read a line, or return `None` for Ctrl-D. Unlike `input`, this can be cancelled."""
    loop, fd, typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(fd, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        discard()  # or half an answer would go to the shell
        raise
    finally:
        loop.remove_reader(fd)
    try:
        line = os.read(fd, 65536)
    except OSError:  # the terminal has gone
        return None
    return line.decode(errors="replace").rstrip("\r\n") if line.endswith(b"\n") else None
