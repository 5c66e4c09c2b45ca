"""The attributes that hold what was said and passed, which spans have only when asked to."""

import json

from capability_runtime.protocol import events as ev
from capability_runtime.services.tracing.conventions import Attributes, finish_reason
from capability_runtime.services.tracing.spans import Span
from capability_runtime.specs.content import images_in, parts_of
from capability_runtime.specs.values import JsonObject, JsonValue, encode
from capability_runtime.views.transcripts import Transcripts


class Content:
    """Values are JSON text, as a span's attributes cannot be relied on to nest."""

    def __init__(self) -> None:
        self._transcripts = Transcripts()

    def apply(self, event: ev.Event) -> None:
        """Comes after `of`, so that a turn's reply is not among its own input."""
        self._transcripts.apply(event)

    def of(self, span: Span) -> Attributes:
        input, output = "caprt.input", "caprt.output"
        values: JsonObject = {}
        match span.family, span.opening:
            case "item", _:
                return {}
            case _, ev.ModelStarted():
                return {name: encode(it) for name, it in self._turn(span).items() if it}
            case _, ev.WaitOpened() as wait:
                values[input] = {"prompt": wait.prompt, "input": wait.input}
            case _, ev.CallStarted() as call if call.kind not in ("agent", "workflow"):
                input, output = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
                values[input] = call.input
            case _, ev.CallStarted() | ev.RunStarted() as call:
                values[input] = call.input
        if span.status == "success" and isinstance(span.ending, ev.Finished):
            values[output] = _less_pictures(span.ending.output)
        elif span.status == "success" and isinstance(span.ending, ev.WaitAnswered):
            values[output] = span.ending.value
        return {name: encode(value) for name, value in values.items()}

    def _turn(self, span: Span) -> JsonObject:
        values: JsonObject = {}
        agent, _, key = span.path.rpartition("/")
        if key.startswith("turn[") and (said := self._transcripts.by_path.get(agent)):
            values["gen_ai.system_instructions"] = _parts(said.system)
            values["gen_ai.input.messages"] = [_message(it) for it in said.messages]
            tools = (it["function"] for it in said.tools if "function" in it)
            values["gen_ai.tool.definitions"] = [{"type": "function", **it} for it in tools]
        if isinstance(turn := span.ending, ev.ModelFinished) and turn.status == "success":
            reply = _message(turn.output) | {"finish_reason": finish_reason(turn)}
            values["gen_ai.output.messages"] = [reply]
        return values


def _message(message: JsonObject) -> JsonObject:
    """From OpenAI's chat shape to that of the conventions."""
    if message["role"] == "tool":
        id, response = message.get("tool_call_id"), _less_pictures(message.get("content"))
        parts = [{"type": "tool_call_response", "id": id, "response": response}]
    else:
        parts = [*_parts(message.get("content")), *map(_call, message.get("tool_calls") or ())]
    return {"role": message["role"], "parts": parts}


def _call(call: JsonObject) -> JsonObject:
    name, arguments = call["function"]["name"], call["function"].get("arguments")
    try:
        arguments = json.loads(arguments, parse_constant=str)
    except (ValueError, TypeError, RecursionError):
        arguments = str(arguments)
    return {"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments}


def _parts(content: JsonValue) -> list[JsonObject]:
    """Of a picture or a file only the type is kept: its data could outweigh the whole trace."""
    return [
        {"type": "text", "content": part["text"]} if "text" in part else {"type": part.get("type")}
        for part in parts_of(content or [])
        if isinstance(part, dict)
    ]


def _less_pictures(value: JsonValue) -> JsonValue:
    return _parts(value) if images_in(value) else value
