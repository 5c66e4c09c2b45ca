"""Child processes that never outlive the work they were started for."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process


@asynccontextmanager
async def process_group(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.PIPE,
) -> AsyncIterator[Process]:
    """A program in a group of its own. If the block is cut short, the whole group is killed."""
    with anyio.CancelScope(shield=True):  # or a process could start that nobody holds
        process = await anyio.open_process(
            argv, cwd=cwd, env=env, stdin=stdin, stderr=stderr, start_new_session=True
        )
    try:
        yield process
    except BaseException:
        kill_group(process)
        raise
    finally:
        with anyio.CancelScope(shield=True):
            await process.aclose()


def kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
