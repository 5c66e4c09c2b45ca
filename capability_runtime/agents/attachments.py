"""Images and PDFs from the workspace. They are journalled, so an edit cannot change a run."""

import base64

import anyio.to_thread

from capability_runtime.errors import ErrorCode, RunError, ToolError
from capability_runtime.execution.context import Context
from capability_runtime.execution.workspace import Workspace, map_os_errors
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import file_part
from capability_runtime.specs.expressions import compile_template
from capability_runtime.specs.values import JsonObject, JsonValue, short_repr


class _Unusable(RunError):
    code = ErrorCode.INVALID_INPUT


async def attachments_of(spec: AgentSpec, context: Context) -> dict[str, JsonObject]:
    """A content part for each file, by the name that the agent gave."""
    run, parts = context.run, {}
    for name in _names(compile_template(spec.attachments)(context.scope)):
        key = f"attachment {name}"
        if (context.path, key) not in run.state.decisions:
            limit = run.config.limits.value_bytes
            part = await anyio.to_thread.run_sync(_read, name, Workspace(context), limit)
            run.decide(context.path, key, part)
        parts[name] = run.state.decisions[context.path, key]
    return parts


def _names(value: JsonValue) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    if not isinstance(value, str | None):
        raise _Unusable(f"an attachment is the path of a file, not {short_repr(value)}")
    return [value] if value else []


def _read(name: str, workspace: Workspace, limit: int) -> JsonObject:
    try:
        if not (path := workspace.locate(name)).is_file():
            raise ToolError(f"'{name}' is not a file in the workspace")
        with map_os_errors("read", name), path.open("rb") as file:
            data = file.read(limit + 1)
    except (ToolError, OSError) as error:
        raise _Unusable(f"attachments: {error}") from None
    if len(data) > limit:
        raise _Unusable(f"attachments: '{name}' is over {limit:,} bytes (limits.value_bytes)")
    if part := file_part(path.name, data, base64.b64encode(data).decode()):
        return part
    raise _Unusable(f"attachments: '{name}' is not a PNG, JPEG, GIF, WebP or PDF file")
