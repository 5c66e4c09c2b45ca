"""Ask the model, run the tools that it calls, and ask again until it answers."""

from collections.abc import Sequence

from capability_runtime.agents.compaction import take_turn
from capability_runtime.agents.conversation import Conversation
from capability_runtime.agents.prompts import additions_for, open_conversation
from capability_runtime.agents.structured import read_answer, repair_request, response_format
from capability_runtime.agents.tool_calls import ToolExecutor
from capability_runtime.errors import ErrorCode
from capability_runtime.execution.discovery import find_capabilities
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.position import Position
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.schemas import Schema


async def run_agent(plugins: Sequence[Plugin], position: Position) -> CapabilityResult:
    spec, schema = position.call.capability.spec, position.call.capability.output
    assert isinstance(spec, AgentSpec)
    additions = await additions_for(spec, position, plugins)
    tools = await find_capabilities([*spec.tools, *additions.tools], position)
    if isinstance(tools, CapabilityResult):
        return tools
    conversation = await open_conversation(spec, schema, additions, position)
    executor = ToolExecutor(tools, conversation)
    # Some servers silently drop tool calls when they are also given a response format.
    conversation.set_tools(
        executor.offered, response_format(schema) if schema and not tools else {}
    )

    for _ in range(spec.max_turns):
        reply = await take_turn(conversation)
        if reply.status is not SUCCESS:
            return reply
        if not reply.output.get("tool_calls"):
            if schema:
                return await _structured_answer(reply, schema, conversation)
            return CapabilityResult(SUCCESS, reply.output["content"], metadata=reply.metadata)
        if stopped := await executor.run_tool_calls(reply):
            return stopped
        if executor.failed_turns >= spec.max_failed_turns:
            message = (
                f"every tool call failed for {executor.failed_turns} turns in a row "
                f"(max_failed_turns); the last: {executor.last_error[:500]}"
            )
            result = conversation.fail(ErrorCode.TURN_LIMIT, message, turns=1)
            result.causes += tuple(executor.last_causes)
            return result
    message = f"the model was still calling tools after max_turns ({spec.max_turns})"
    return position.fail(ErrorCode.TURN_LIMIT, message)


async def _structured_answer(
    reply: CapabilityResult, schema: Schema, conversation: Conversation
) -> CapabilityResult:
    """An answer that misses its schema gets one more turn, without tools, to be put right."""
    for turns in (1, 2):
        try:
            return CapabilityResult(SUCCESS, read_answer(reply.output["content"], schema))
        except ValueError as error:
            fault = str(error)
        if reply.metadata.get("truncated"):
            fault = "it was cut at the token cap; raise that in the agent's `settings`"
            break
        if turns == 1:
            conversation.add_new_message(repair_request(fault, schema))
            conversation.set_tools([], response_format(schema))
            if (reply := await take_turn(conversation)).status is not SUCCESS:
                return reply
    message = f"the model's answer does not fit the output_schema: {fault}"
    return conversation.fail(ErrorCode.INVALID_OUTPUT, message, turns=turns)
