"""Child processes that never outlive the work they were started for."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process, TaskGroup

_DRAIN_S = 1.0
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"),
    *("SYSTEMDRIVE", "HOMEDRIVE", "HOMEPATH", "USERNAME", "TMP"),
)


def minimal_environment() -> dict[str, str]:
    """What programs need in order to run at all, and none of the host's keys."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


@asynccontextmanager
async def process_group(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.PIPE,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[Process]:
    """A program in a group of its own. If the block is cut short, the whole group is killed."""
    with anyio.CancelScope(shield=True):  # or a process could start that nobody holds
        process = await anyio.open_process(
            argv,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stderr=stderr,
            start_new_session=True,
            pass_fds=pass_fds,
        )
    try:
        yield process
    except BaseException:
        kill_group(process)
        raise
    finally:
        with anyio.CancelScope(shield=True):
            await process.aclose()


async def wait_then_kill_group(
    process: Process, readers: TaskGroup, timeout_s: float | None = None
) -> bool:
    """Waits for the program, then kills what is left of its group. False if it ran out of time."""
    with anyio.move_on_after(timeout_s) as waiting:
        await process.wait()
    kill_group(process)
    # A process that has left the group could hold the pipes open for ever.
    readers.cancel_scope.deadline = anyio.current_time() + _DRAIN_S
    return not waiting.cancelled_caught


def kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
