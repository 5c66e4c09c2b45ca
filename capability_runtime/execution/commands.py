"""A function whose body is a program. There is no shell, so a value is only ever one argument."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import anyio
from anyio.abc import ByteReceiveStream

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.processes import process_group
from capability_runtime.execution.stragglers import running
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.expressions import compile_template
from capability_runtime.specs.values import JsonObject, as_text

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


async def run_command(capability: Capability, input: JsonObject, context: Context) -> object:
    spec, config = capability.spec, context.run.config
    assert isinstance(spec, FunctionSpec)
    name, *arguments = map(as_text, compile_template(spec.command)(context.scope))
    program = str(capability.folder / name) if capability.folder and "/" in name else name
    env, limit = {**os.environ, **config.env_vars}, config.limits.value_bytes
    stdout, stderr = bytearray(), bytearray()
    argv, workspace = [program, *arguments], context.run.env.workspace
    try:
        with running(context.run, context.path) as lock:
            async with process_group(argv, cwd=workspace, env=env, pass_fds=lock) as process:
                async with anyio.create_task_group() as group:
                    group.start_soon(_read, process.stdout, stdout, limit)
                    group.start_soon(_read, process.stderr, stderr, limit)
                exit_code = await process.wait()
    except OSError as error:
        message = f"cannot run '{name}': {error.strerror}; is it installed and on PATH?"
        if not workspace.is_dir():
            message = f"the workspace {workspace} is gone; set workspace_root"
        return context.fail(ErrorCode.FUNCTION_ERROR, message)
    output = {"stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}
    if exit_code and spec.check:
        said = context.run.redact(output["stderr"] or output["stdout"]).strip()[-2000:]
        message = f"'{name}' exited with status {exit_code}: {said}".removesuffix(": ")
        return context.fail(ErrorCode.FUNCTION_ERROR, message)
    return {**output, "exit_code": exit_code}


async def _read(stream: ByteReceiveStream | None, into: bytearray, limit: int) -> None:
    assert stream
    async for chunk in stream:
        into += chunk
        if len(into) > limit:
            raise OverflowError(f"the program wrote more than {limit:,} bytes (limits.value_bytes)")
