"""The path that an approval judges, and the checks that keep credential files behind one."""

import os
from pathlib import Path
from typing import Annotated, TypeAlias, cast

from capability_runtime.errors import ToolError
from capability_runtime.execution.context import Context
from capability_runtime.execution.workspace import Workspace
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.registry.signatures import ConvertInContext
from capability_runtime.specs.credential_files import IF_CREDENTIAL_FILE, is_credential_file


def _real_path(path: str, context: ExecutionContext) -> str:
    workspace = Workspace(context)
    return workspace.name_of(workspace.locate(path))


def _path_to_write(path: str, context: ExecutionContext) -> str:
    if path.endswith("/"):
        raise ToolError(f"'{path}' names a folder; give the path of a file")
    return _real_path(path, context)


def _path_to_read(path: str, context: ExecutionContext) -> str:
    real = _real_path(path, context)
    return _credential_link(Workspace(context), path, real) or real


RealPath: TypeAlias = Annotated[str, ConvertInContext(_real_path)]
PathToWrite: TypeAlias = Annotated[str, ConvertInContext(_path_to_write)]
PathToRead: TypeAlias = Annotated[str, ConvertInContext(_path_to_read)]
"""The real path, unless only the name of a link shows that it holds credentials."""


def _credential_link(workspace: Workspace, path: str, real: str) -> str | None:
    """Return the link's name where, say, `.env` leads to `conf/dev`."""
    named = Path(os.path.relpath(workspace.root / path, workspace.root)).as_posix()
    return named if is_credential_file(named) and not is_credential_file(real) else None


def locate_to_read(path: str, context: ExecutionContext) -> Path:
    """Return where a `PathToRead` leads. An author's condition must have seen the real path."""
    workspace = Workspace(context)
    real = workspace.locate(path)
    if _credential_link(workspace, path, workspace.name_of(real)):
        approval = workspace.run.capability(cast(Context, context).chain[-1]).spec.approval
        if approval not in (False, IF_CREDENTIAL_FILE):
            raise ToolError(f"'{path}' is a link, which this tool's approval cannot judge")
    return real


def require_approval_of_credentials(path: str, context: ExecutionContext) -> None:
    """Whether an edit finds its text tells what a file holds, so no waiver covers credentials."""
    if not is_credential_file(path):
        return
    waits = cast(Context, context).run.state.waits.values()
    if not any(wait.kind == "approval" and wait.path == context.path for wait in waits):
        raise ToolError(
            f"'{path}' holds credentials, so an edit must be approved; "
            f"the tool needs `approval: {IF_CREDENTIAL_FILE}` or `approval: true`"
        )
