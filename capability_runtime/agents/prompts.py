"""What an agent is told before its first turn: instructions, history, prompt and attachments."""

import base64
from collections.abc import Sequence

import anyio.to_thread

from capability_runtime.agents.conversation import Conversation
from capability_runtime.errors import ErrorCode, RunError, ToolError
from capability_runtime.execution.plugins import AgentAdditions, Plugin
from capability_runtime.execution.position import Position
from capability_runtime.execution.workspace import Workspace, map_os_errors
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import file_part, user_message
from capability_runtime.specs.expressions import compile_template, fill_text
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.values import JsonObject, JsonValue, encode, short_repr


async def additions_for(
    spec: AgentSpec, position: Position, plugins: Sequence[Plugin]
) -> AgentAdditions:
    """Return all that the plugins add to this call."""
    added = [one for plugin in plugins if (one := await plugin.prepare_agent(spec, position))]
    return AgentAdditions(
        [message for one in added for message in one.history],
        "\n\n".join(one.note for one in added if one.note),
        [tool for one in added for tool in one.tools],
    )


async def open_conversation(
    spec: AgentSpec, schema: Schema | None, additions: AgentAdditions, position: Position
) -> Conversation:
    parts = [
        position.run.pinned.system_prompt,
        fill_text(spec.instructions, position.scope).strip(),
    ]
    if schema:
        # A server may enforce a response format without ever showing it to the model.
        parts.append(f"Give your final answer as JSON that fits this schema: {encode(schema.json)}")
    conversation = Conversation(spec, schema, position, "\n\n".join(filter(None, parts)))
    for message in additions.history:
        conversation.add(message)
    # A run's `history` is at its first path, so it belongs to the agent that it starts with.
    for message in position.run.state.decisions.get((position.path, "history"), ()):
        conversation.add_new_message(message)
    attachments = await attachments_of(spec, position) if spec.attachments else {}
    conversation.set_task(_prompt(spec, position), attachments, additions.note)
    return conversation


def _prompt(spec: AgentSpec, position: Position) -> JsonValue:
    if spec.prompt is not None:
        return fill_text(spec.prompt, position.scope)
    return user_message(position.scope["input"])


class _Unusable(RunError):
    code = ErrorCode.INVALID_INPUT


async def attachments_of(spec: AgentSpec, position: Position) -> dict[str, JsonObject]:
    """Return a content part for each file. It is journalled, so an edit cannot change the run."""
    run, parts = position.run, {}
    for name in _names(compile_template(spec.attachments)(position.scope)):
        key = f"attachment {name}"
        if (position.path, key) not in run.state.decisions:
            limit = run.config.limits.value_bytes
            part = await anyio.to_thread.run_sync(_read, name, Workspace(position), limit)
            run.decide(position.path, key, part)
        parts[name] = run.state.decisions[position.path, key]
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
