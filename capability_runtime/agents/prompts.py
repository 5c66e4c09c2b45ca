"""What an agent is told before its first turn."""

from capability_runtime.agents.attachments import attachments_of
from capability_runtime.agents.conversation import Conversation
from capability_runtime.execution.context import Context
from capability_runtime.execution.plugins import AgentAdditions
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import said_in
from capability_runtime.specs.expressions import fill_text
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.values import JsonValue, encode


async def briefing_for(spec: AgentSpec, context: Context) -> AgentAdditions:
    """What the runtime's services add to this call."""
    given = [
        it for one in context.run.env.services if (it := await one.prepare_agent(spec, context))
    ]
    return AgentAdditions(
        [message for it in given for message in it.history],
        "\n\n".join(it.note for it in given if it.note),
        [tool for it in given for tool in it.tools],
    )


async def open_conversation(
    spec: AgentSpec, schema: Schema | None, briefing: AgentAdditions, context: Context
) -> Conversation:
    parts = [context.run.pinned.system_prompt, fill_text(spec.instructions, context.scope).strip()]
    if schema:
        # A server may enforce a response format without ever showing it to the model.
        parts.append(f"Give your final answer as JSON that fits this schema: {encode(schema.json)}")
    conversation = Conversation(spec, schema, context, "\n\n".join(filter(None, parts)))
    for message in briefing.history:
        conversation.add(message)
    # A run's `history` is at its first path, so it belongs to the agent that it starts with.
    for message in context.run.state.decisions.get((context.path, "history"), ()):
        conversation.say(message)
    attachments = await attachments_of(spec, context) if spec.attachments else {}
    conversation.set_task(_prompt(spec, context), attachments, briefing.note)
    return conversation


def _prompt(spec: AgentSpec, context: Context) -> JsonValue:
    if spec.prompt is not None:
        return fill_text(spec.prompt, context.scope)
    return said_in(context.scope["input"])
