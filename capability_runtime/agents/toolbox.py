"""Runs a model's tool calls. Whatever goes wrong with one becomes a result that it can act on."""

import json

from capability_runtime.agents.conversation import Conversation
from capability_runtime.errors import ErrorCode, suggest
from capability_runtime.execution.context import Context
from capability_runtime.execution.fan import Fan
from capability_runtime.execution.invoke import invoke, refuse
from capability_runtime.specs import paths
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult
from capability_runtime.specs.values import JsonObject, as_text, kind_of


class Toolbox:
    """The model is offered an agent's `tools`, and can call nothing else."""

    def __init__(self, spec: AgentSpec, context: Context) -> None:
        tools = [context.run.capability(id) for id in spec.dependencies()]
        self.offered = [tool.tool for tool in tools]
        self.bad_turns = 0
        self.last_error = ""
        self._ids = {tool.tool_name: tool.id for tool in tools}
        self._context = context

    async def answer(
        self, reply: CapabilityResult, conversation: Conversation
    ) -> CapabilityResult | None:
        """Runs a reply's calls together and adds their results. Returns a wait, if there is one."""
        calls, turn = reply.output["tool_calls"], self._context.at(conversation.turns[-1])
        cut_off = len(calls) - 1 if reply.metadata.get("truncated") else None
        # By position, since a provider's ids may differ each time the same reply is asked for.
        places = [
            f"{paths.join(turn.path, call['function']['name'][:64])}[{n}]"
            for n, call in enumerate(calls)
        ]
        fan = Fan(
            turn, len(calls), lambda n: self._call(calls[n], turn.at(places[n]), n == cut_off)
        )
        if waiting := await fan.run():
            return waiting
        usable = False
        for n, call in enumerate(calls):
            result = fan.ended[n]
            text = as_text(result.output)
            if result.status is FAILED:
                self.last_error = (result.error or "").removeprefix(f"{places[n]}: ")
                text = f"Error ({result.error_code}): {self.last_error}"
            usable |= result.status is SUCCESS or result.error_code is not ErrorCode.INVALID_INPUT
            conversation.add({"role": "tool", "tool_call_id": call["id"], "content": text})
        self.bad_turns = 0 if usable else self.bad_turns + 1
        return None

    async def _call(self, call: JsonObject, place: Context, is_cut_off: bool) -> CapabilityResult:
        name, text = call["function"]["name"], call["function"]["arguments"]
        try:
            if is_cut_off:
                raise ValueError(
                    "the call was cut off at the token cap and not run; make it shorter"
                )
            if name not in self._ids:
                raise ValueError(f"there is no tool '{name[:64]}'{suggest(name, self._ids)}")
            arguments = _arguments(text, place)
        except ValueError as error:
            why = place.fail(ErrorCode.INVALID_INPUT, str(error))
            return refuse(place, self._ids.get(name, name[:64]), text, call["id"], why)
        return await invoke(self._ids[name], arguments, place, call["id"])


def _arguments(text: str, place: Context) -> JsonObject:
    try:
        arguments = place.run.admit(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON ({error}); send them again") from None
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments must be a JSON object, not {kind_of(arguments)}")
    return arguments
