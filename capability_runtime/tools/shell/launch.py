"""How a command line becomes a process."""

import shutil
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from anyio.abc import Process

from capability_runtime.errors import ToolError
from capability_runtime.execution.processes import minimal_environment, process_group
from capability_runtime.execution.workspace import Workspace

OUTPUT_CHARS = 20_000


def environment_of(workspace: Workspace) -> dict[str, str]:
    # Python would otherwise hold its output back, as a pipe is not a terminal.
    return {**minimal_environment(), "PYTHONUNBUFFERED": "1", **workspace.run.config.env_vars}


@asynccontextmanager
async def launch(
    command: str,
    cwd: Path,
    env: dict[str, str],
    *,
    interactive: bool = False,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[Process]:
    """An `interactive` process takes input, and its stderr is merged into its stdout."""
    if not (shell := shutil.which("bash") or shutil.which("sh")):
        raise ToolError("there is no bash or sh on the host's PATH")
    stdin = subprocess.PIPE if interactive else subprocess.DEVNULL
    stderr = subprocess.STDOUT if interactive else subprocess.PIPE
    group = process_group(
        [shell, "-c", command], cwd=cwd, env=env, stdin=stdin, stderr=stderr, pass_fds=pass_fds
    )
    async with AsyncExitStack() as stack:
        try:
            process = await stack.enter_async_context(group)
        except (OSError, ValueError) as error:  # too long, or it holds a null character
            reason = error.strerror if isinstance(error, OSError) else error
            raise ToolError(f"cannot start the command: {reason}") from None
        yield process
