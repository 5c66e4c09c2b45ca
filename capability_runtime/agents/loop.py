"""Ask the model, run the tools that it calls, and ask again until it answers."""

from capability_runtime.agents.conversation import Conversation
from capability_runtime.agents.prompts import opening_messages, system_text
from capability_runtime.agents.structured import read_answer, repair_request, response_format
from capability_runtime.agents.toolbox import Toolbox
from capability_runtime.agents.turns import take_turn
from capability_runtime.errors import ErrorCode
from capability_runtime.execution.context import Context
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.values import JsonObject

MAX_BAD_TURNS = 5
"""Turns in a row in which no tool call could even be started."""


async def run_agent(agent: Capability, input: JsonObject, context: Context) -> CapabilityResult:
    spec, schema = agent.spec, agent.output
    assert isinstance(spec, AgentSpec)
    toolbox = Toolbox(spec, context)
    conversation = Conversation(spec, context, system_text(agent, context))
    conversation.say(*opening_messages(spec, input, context))
    # Some servers silently drop tool calls when they are also given a response format.
    conversation.offer(
        toolbox.offered, response_format(schema) if schema and not toolbox.offered else {}
    )

    for _ in range(spec.max_turns):
        reply = await take_turn(conversation)
        if reply.status is not SUCCESS:
            return reply
        if not reply.output.get("tool_calls"):
            return await _conclude(reply, schema, conversation)
        if stopped := await toolbox.answer(reply, conversation):
            return stopped
        if toolbox.bad_turns >= MAX_BAD_TURNS:
            message = f"no usable tool call in {MAX_BAD_TURNS} turns: {toolbox.last_error}"
            return conversation.fail(ErrorCode.MODEL_ERROR, message, turns=1)
    message = f"the model was still calling tools after max_turns ({spec.max_turns})"
    return context.fail(ErrorCode.TURN_LIMIT, message)


async def _conclude(
    reply: CapabilityResult, schema: Schema | None, conversation: Conversation
) -> CapabilityResult:
    """An answer that misses its schema gets one more turn, without tools, to be put right."""
    if schema is None:
        return CapabilityResult(SUCCESS, reply.output["content"], metadata=reply.metadata)
    for turns in (1, 2):
        try:
            return CapabilityResult(SUCCESS, read_answer(reply.output["content"], schema))
        except ValueError as error:
            fault = str(error)
        if reply.metadata.get("truncated"):
            fault = "it was cut at the token cap; raise that in the agent's `settings`"
        if turns == 2 or reply.metadata.get("truncated"):
            break
        conversation.say(repair_request(fault, schema))
        conversation.offer([], response_format(schema))
        if (reply := await take_turn(conversation)).status is not SUCCESS:
            return reply
    message = f"the model's answer does not fit the output_schema: {fault}"
    return conversation.fail(ErrorCode.INVALID_OUTPUT, message, turns=turns)
