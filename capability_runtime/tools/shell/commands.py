"""`shell`: one command, run to its end."""

from typing import Annotated

import anyio
from pydantic import Field
from typing_extensions import TypedDict

from capability_runtime.errors import ToolError
from capability_runtime.execution.processes import wait_then_kill_group
from capability_runtime.execution.stragglers import running
from capability_runtime.execution.workspace import Workspace
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.registry.functions import function
from capability_runtime.tools.output import Output
from capability_runtime.tools.shell.launch import OUTPUT_CHARS, environment_of, launch


class Finished(TypedDict):
    stdout: str
    stderr: str
    exit_code: int


@function(approval=True)
async def shell(
    command: str,
    context: ExecutionContext,
    cwd: str = ".",
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 120,
) -> Finished:
    """Run a shell command and wait for it. It gets no input, and nothing it starts outlives it.

    Args:
        cwd: The folder to run it in, relative to the workspace.
        timeout_s: After this many seconds it is killed.
    """
    workspace = Workspace(context)
    stdout, stderr = (Output(OUTPUT_CHARS, workspace.run.secrets) for _ in range(2))
    folder, env = workspace.folder(cwd), environment_of(workspace)
    with running(workspace.run, context.path) as lock:
        async with (
            launch(command, folder, env, pass_fds=lock) as process,
            anyio.create_task_group() as readers,
        ):
            readers.start_soon(stdout.collect, process.stdout)
            readers.start_soon(stderr.collect, process.stderr)
            is_in_time = await wait_then_kill_group(process, readers, timeout_s)
    if not is_in_time:
        said = {"stdout": stdout.take(), "stderr": stderr.take()}
        so_far = "".join(f"\n{name} so far:\n{text}" for name, text in said.items() if text)
        raise ToolError(f"the command was killed after {timeout_s:g} s (timeout_s){so_far}")
    return {"stdout": stdout.take(), "stderr": stderr.take(), "exit_code": await process.wait()}
