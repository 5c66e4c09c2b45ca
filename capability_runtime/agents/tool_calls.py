"""Runs a model's tool calls. Whatever goes wrong with one becomes a result that it can act on.

A result that is too long to show becomes an artifact, which the agent can page through. Nothing is
copied: an artifact is the output that the journal holds for that call.
"""

import json
from collections.abc import Callable
from typing import Any

from capability_runtime.agents.conversation import Conversation
from capability_runtime.errors import ErrorCode, ToolError, suggest
from capability_runtime.execution.context import position_of
from capability_runtime.execution.doubts import unless_in_doubt
from capability_runtime.execution.fan_out import FanOut
from capability_runtime.execution.invoke import invoke, record_rejected_call
from capability_runtime.execution.loops import is_outage
from capability_runtime.execution.position import Position
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import ArtifactAdded
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.functions import function
from capability_runtime.specs import paths
from capability_runtime.specs.content import images_in, text_in, text_part, tool_error
from capability_runtime.specs.paths import agent_of
from capability_runtime.specs.results import FAILED, CapabilityResult
from capability_runtime.specs.values import JsonObject, JsonValue, digest, kind_of


class ToolExecutor:
    """The model is offered an agent's `tools`, and can call nothing else."""

    def __init__(self, tools: list[Capability], conversation: Conversation) -> None:
        self.failed_turns = 0
        """Turns in a row in which every call failed."""
        self.last_error = ""
        self.last_causes: list[str] = []
        self._tools = {tool.tool_name: tool for tool in tools}
        self._conversation, self._position = conversation, conversation.position

    @property
    def offered(self) -> list[JsonObject]:
        return [tool.tool for tool in self._tools.values()]

    async def run_tool_calls(self, reply: CapabilityResult) -> CapabilityResult | None:
        """Run a reply's calls together, and add their results. Return what stops the agent."""
        calls, turn = reply.output["tool_calls"], self._position.at(self._conversation.turns[-1])
        cut_off = len(calls) - 1 if reply.metadata.get("truncated") else None
        places = [turn.at(path) for path in paths.tool_calls(turn.path, calls)]
        fan = FanOut(
            turn, range(len(calls)), lambda n: self._call(calls[n], places[n], n == cut_off)
        )
        if waiting := await fan.run():
            return waiting
        # Told that another agent's model is down, a model would answer without that agent's work.
        if outages := [result for result in fan.ended.values() if is_outage(result)]:
            causes = tuple(cause for result in outages for cause in result.causes)
            return CapabilityResult(
                FAILED, None, outages[0].error, outages[0].error_code, causes=causes
            )
        for n, call in enumerate(calls):
            content = self._content(fan.ended[n], places[n])
            self._conversation.add({"role": "tool", "tool_call_id": call["id"], "content": content})
        self.last_causes = [cause for result in fan.ended.values() for cause in result.causes]
        all_failed = all(result.status is FAILED for result in fan.ended.values())
        self.failed_turns = self.failed_turns + 1 if all_failed else 0
        return None

    async def _call(self, call: JsonObject, place: Position, is_cut_off: bool) -> CapabilityResult:
        name, text = call["function"]["name"], call["function"]["arguments"]
        tool = self._tools.get(name)
        try:
            if is_cut_off:
                raise ValueError("the call was cut off at the token cap and not run; shorten it")
            if tool is None:
                raise ValueError(f"there is no tool '{name[:64]}'{suggest(name, self._tools)}")
            arguments = _arguments(text, place)
        except ValueError as error:
            why = place.fail(ErrorCode.INVALID_INPUT, str(error))
            return record_rejected_call(
                place, tool.id if tool else name[:64], text, call["id"], why
            )
        result = await invoke(tool.id, arguments, place, call["id"])
        if result.status is FAILED:  # the model must not be told of a failure that may be none
            return await unless_in_doubt(place.run, place.path, result) or result
        return result

    def _content(self, result: CapabilityResult, place: Position) -> JsonValue:
        limit = place.run.config.limits.tool_result_chars
        if result.status is FAILED:
            self.last_error = tool_error(place.path, result.error_code, result.error)[:limit]
            return self.last_error
        text, images = text_in(result.output), images_in(result.output)
        if len(text) <= limit:
            return result.output if images else text
        pager = place.run.capability(PAGER)
        if pager.tool_name not in self._tools:
            self._tools[pager.tool_name] = pager
            self._conversation.set_tools(self.offered, {})
        page = first_page(text, place)
        return [text_part(page), *images] if images else page


def _arguments(text: str, place: Position) -> JsonObject:
    try:
        arguments = place.run.sanitize_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON ({error}); send them again") from None
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments must be a JSON object, not {kind_of(arguments)}")
    return arguments


PAGER = "builtin.read_artifact"


def first_page(text: str, place: Position) -> str:
    """Journals the artifact for the call at `place`, and gives what the model sees of it."""
    id = digest(place.path)[:8]
    known = place.run.state.artifacts.get(id)
    if known is None or known.chars != len(text):
        place.run.journal.add(ArtifactAdded(place.path, id, len(text)))
    return _page(text, id, 0, place.run.config.limits.tool_result_chars)


def _page(text: str, id: str, offset: int, limit: int) -> str:
    end = offset + max(limit - 200, limit // 2)  # with its note, a page is still within the limit
    if end >= len(text):
        return text[offset:]
    note = (
        f'{len(text) - end:,} more characters: call read_artifact with id "{id}" and offset {end}'
    )
    return f"{text[offset:end]}\n[{note}]"


def pager() -> Callable[..., Any]:
    return function(read_artifact, read_only=True)


async def read_artifact(id: str, offset: int, context: ExecutionContext) -> str:
    """Read on in a tool result that was too long to show, from a character offset."""
    run = position_of(context).run
    artifact = run.state.artifacts.get(id)
    if artifact is None or agent_of(artifact.path) != agent_of(context.path):
        raise ToolError(f"there is no artifact '{id}'; use the id from the end of a cut result")
    if not 0 <= offset < artifact.chars:
        raise ToolError(f"the offset must be from 0 to {artifact.chars - 1}")
    effect = run.state.effects.get(artifact.path)
    ended = run.state.ended.get(("call", artifact.path)) or (effect and effect.outcome)
    assert ended
    return _page(text_in(ended.output), id, offset, run.config.limits.tool_result_chars)
