"""Images and PDFs from the workspace. They are journalled, so an edit cannot change a run."""

import base64
from pathlib import Path

import anyio.to_thread

from capability_runtime.errors import ErrorCode, RunError
from capability_runtime.execution.context import Context
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.expressions import compile_template
from capability_runtime.specs.values import JsonObject, JsonValue, brief

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF-": "application/pdf",
}


class _Unusable(RunError):
    code = ErrorCode.INVALID_INPUT


async def attachments_of(spec: AgentSpec, context: Context) -> dict[str, JsonObject]:
    """A content part for each file, by the name that the agent gave."""
    run, parts = context.run, {}
    for name in _names(compile_template(spec.attachments)(context.scope)):
        key = f"attachment {name}"
        if f"{context.path}#{key}" not in run.ledger.decisions:
            limit = run.config.limits.value_bytes
            part = await anyio.to_thread.run_sync(_read, name, run.host.workspace, limit)
            run.decide(context.path, key, part)
        parts[name] = run.ledger.decisions[f"{context.path}#{key}"]
    return parts


def _names(value: JsonValue) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    if not isinstance(value, str | None):
        raise _Unusable(f"an attachment is the path of a file, not {brief(value)}")
    return [value] if value else []


def _read(name: str, workspace: Path, limit: int) -> JsonObject:
    try:
        path = (workspace / name).resolve()
        if not path.is_relative_to(workspace):
            raise _Unusable(f"the attachment '{name}' is outside workspace_root; move it inside")
        if not path.is_file():
            raise _Unusable(f"the attachment '{name}' is not a file in the workspace")
        if path.stat().st_size > limit:
            raise _Unusable(f"the attachment '{name}' is over {limit:,} bytes (limits.value_bytes)")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise _Unusable(f"cannot read the attachment '{name}': {type(error).__name__}") from None
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if not (kind := kind or ("image/webp" if data[8:12] == b"WEBP" else None)):
        raise _Unusable(f"the attachment '{name}' is not a PNG, JPEG, GIF, WebP or PDF file")
    url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    if kind == "application/pdf":
        return {"type": "file", "file": {"filename": path.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
