"""One question to a model, from a run that exists only to ask it."""

from typing import cast

import anyio

from capability_runtime.agents.streams import Stream
from capability_runtime.agents.turns import ask_model
from capability_runtime.errors import ToolError
from capability_runtime.execution.context import Context
from capability_runtime.execution.run import Run
from capability_runtime.protocol.chat import ChatRequest
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import ModelStarted
from capability_runtime.specs.content import text_in
from capability_runtime.specs.results import SUCCESS
from capability_runtime.specs.values import digest


class NoReply(Exception):
    """Its text is `timeout`, or `model_error: ` and the cause."""


def is_rehearsal(run: Run) -> bool:
    """Mock mode and replay ask no model, and say nothing about a skill."""
    pinned, config = run.state.settings, run.config
    return bool("mock" in (pinned["mode"], config.mode) or pinned["replay"] or config.replay)


def own_run(context: ExecutionContext) -> Context:
    """Refuses any caller but the runtime, so that no agent can write or judge its own skills."""
    own = cast(Context, context)
    if own.depth:
        raise ToolError(f"{own.chain[-1]} is a run of its own, and cannot be a tool or a step")
    if is_rehearsal(own.run):
        raise ToolError("this needs a real model, which mock mode and replay never ask")
    return own


async def consult(
    context: Context, model: str | None, instructions: str, question: str, timeout_s: float
) -> str:
    """The reply's text. Raises `NoReply`."""
    run, path = context.run, f"{context.path}/turn[0]"
    asked = [{"role": "user", "content": question}]
    # The call's input already fixes what is asked about.
    intent = ModelStarted(path, digest(context.idempotency_key), model, instructions, asked)
    request = ChatRequest([{"role": "system", "content": instructions}, *asked], model=model)
    with anyio.move_on_after(timeout_s):
        reply = await ask_model(run, intent, request, Stream(None, path, is_structured=False))
        if reply.status is not SUCCESS:
            raise NoReply(f"model_error: {(reply.error or '').removeprefix(f'{path}: ')}")
        return text_in(reply.output["content"] or "")
    run.spans.cut(context.path)
    raise NoReply("timeout")
