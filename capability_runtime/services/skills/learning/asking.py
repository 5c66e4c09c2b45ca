"""What learning and auditing share: one question to a model, and the excerpt that it is shown."""

import re
from collections.abc import Sequence
from typing import cast

import anyio

from capability_runtime.agents.turns import ask_model
from capability_runtime.errors import ToolError
from capability_runtime.execution.context import Context
from capability_runtime.execution.run import Run
from capability_runtime.protocol.chat import ChatRequest
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import ModelStarted
from capability_runtime.services.credentials import without_credentials
from capability_runtime.specs.content import parts_of, text_in
from capability_runtime.specs.paths import Turn
from capability_runtime.specs.results import SUCCESS
from capability_runtime.specs.values import JsonObject, JsonValue, digest, scrub

MAX_MESSAGES = 12
MAX_CHARS = 500
_MEDIA = re.compile(r"data:[\w.+/-]{1,80};base64,[\w+/=]*")


class NoReplyError(Exception):
    """The model gave no reply. The message is `timeout`, or `model_error: ` and the cause."""


def is_mock_or_replay(run: Run) -> bool:
    """Return whether a run asks no real model, and so says nothing about a skill."""
    pinned, config = run.state.settings, run.config
    return bool("mock" in (pinned["mode"], config.mode) or pinned["replay"] or config.replay)


def require_own_run(context: ExecutionContext) -> Context:
    """Refuse a call from a tool or a step, so that no agent can write or judge its skills."""
    own = cast(Context, context)
    if own.depth:
        raise ToolError(
            f"{own.position.chain[-1]} is a run of its own, and cannot be a tool or a step"
        )
    if is_mock_or_replay(own.run):
        raise ToolError("this needs a real model, which mock mode and replay never ask")
    return own


async def ask_model_once(
    context: Context, model: str | None, instructions: str, question: str, timeout_s: float
) -> str:
    """Ask one question, and return the reply's text. Raises `NoReplyError`."""
    run, path = context.run, Turn(context.path, 0).path
    asked = [{"role": "user", "content": question}]
    # The call's input already fixes what is asked about.
    intent = ModelStarted(path, digest(context.idempotency_key), model, instructions, asked)
    request = ChatRequest([{"role": "system", "content": instructions}, *asked], model=model)
    with anyio.move_on_after(timeout_s):
        reply = await ask_model(run, intent, request)
        if reply.status is not SUCCESS:
            raise NoReplyError(f"model_error: {(reply.error or '').removeprefix(f'{path}: ')}")
        return text_in(reply.output["content"] or "")
    run.lifecycle.close_cancelled(context.path)
    raise NoReplyError("timeout")


def excerpt(messages: Sequence[JsonObject], secrets: Sequence[str]) -> list[str]:
    """Return a line for each of the last messages, without media or secrets."""
    tools = {call.get("id"): _name(call) for message in messages for call in _calls(message)}
    lines = []
    for message in messages[-MAX_MESSAGES:]:
        speaker = str(message.get("role"))
        if speaker == "tool":
            speaker = f"result of {tools.get(message.get('tool_call_id'), 'a tool')}"
        # Secrets go before the cut, which could leave half of one unrecognised.
        text = _MEDIA.sub("[media]", scrub(f"{speaker}: {_message_text(message)}", secrets))
        text = without_credentials(text[: MAX_CHARS * 8])
        text = " ".join(text.split())
        lines.append(text if len(text) <= MAX_CHARS else text[: MAX_CHARS - 1] + "…")
    return lines


def _calls(message: JsonObject) -> list[JsonObject]:
    return [call for call in message.get("tool_calls") or () if isinstance(call, dict)]


def _name(call: JsonObject) -> str:
    return str(call.get("function", {}).get("name"))


def _message_text(message: JsonObject) -> str:
    # Calls first, so that a long preamble cannot push them past the cut.
    calls = (
        f"calls {_name(call)}({call.get('function', {}).get('arguments', '')})"
        for call in _calls(message)
    )
    parts = (part for part in parts_of(message.get("content") or "") if isinstance(part, dict))
    return " ".join((*calls, *(str(part.get("text", "[media]")) for part in parts)))


def one_line(value: JsonValue, limit: int) -> str:
    """Return a string, or the strings in a list or object, as one line of limited length."""
    items = value.values() if type(value) is dict else value if type(value) is list else [value]
    text = " ".join(" ".join(item for item in items if type(item) is str).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"
