"""Messages as the items that trajectory viewers know, which are those of the Responses API."""

import json
from collections.abc import Iterator

from capability_runtime.protocol import events as ev
from capability_runtime.services.recording.calls import AgentCall
from capability_runtime.services.recording.turns import Result, Turn
from capability_runtime.specs.content import images_in, parts_of, tool_error
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, to_json

COMPUTER = "builtin.computer"


def public(message: JsonObject) -> JsonObject:
    """Without the notes that a backend keeps for itself."""
    return {key: value for key, value in message.items() if not key.startswith("_")}


def new_messages(call: AgentCall, turn: Turn) -> list[JsonObject]:
    """Those of a request that no earlier turn or result holds."""
    system = [{"role": "system", "content": turn.request.system}] if turn.request.system else []
    return [*system, *(_attached(call, public(it)) for it in turn.request.messages or ())]


def _attached(call: AgentCall, message: JsonObject) -> JsonObject:
    def filled(part: JsonValue) -> JsonValue:
        match part:
            case {"type": "attachment", "name": str(name)}:
                return call.attachments.get(name, part)
        return part

    parts = message.get("content")
    return {**message, "content": list(map(filled, parts))} if isinstance(parts, list) else message


def reasoning_of(message: JsonObject) -> str | None:
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return as_text(reasoning) if reasoning else None


def arguments_of(call: JsonObject) -> JsonObject | None:
    """`None` if the model wrote something that is not a JSON object."""
    try:
        arguments = to_json(json.loads(call["function"]["arguments"]))
    except (ValueError, RecursionError, LookupError, TypeError):
        return None
    return arguments if isinstance(arguments, dict) else None


def reply_items(message: JsonObject) -> Iterator[JsonObject]:
    if reasoning := reasoning_of(message):
        yield {"type": "reasoning", "summary": [{"type": "summary_text", "text": reasoning}]}
    if content := message.get("content"):
        yield said(content)
    yield from map(call_item, message.get("tool_calls") or ())


def said(output: JsonValue) -> JsonObject:
    texts = parts_of(output) if images_in(output) else [{"type": "text", "text": as_text(output)}]
    parts = [{**it, "type": "output_text"} if it["type"] == "text" else it for it in texts]
    return {"type": "message", "role": "assistant", "content": parts}


def call_item(call: JsonObject) -> JsonObject:
    arguments = arguments_of(call) if call["function"]["name"] == "computer" else None
    if arguments and isinstance(actions := arguments.get("actions"), list):
        first = {"action": actions[0]} if actions else {}  # for viewers that know no batches
        return {**arguments, "type": "computer_call", "call_id": call["id"], **first}
    return {"type": "function_call", "call_id": call["id"], **call["function"]}


def result_item(result: Result) -> JsonObject:
    output, is_computer = outcome(result.finished), result.started.capability == COMPUTER
    if is_computer and (pictures := images_in(output)):
        output = {"type": "computer_screenshot", "image_url": pictures[-1]["image_url"]}
    kind = "computer_call_output" if is_computer else "function_call_output"
    return {"type": kind, "call_id": result.call["id"], "output": output}


def outcome(finished: ev.Finished) -> JsonValue:
    """A call's output, or what its caller is told instead."""
    if finished.status == "success":
        return finished.output
    if finished.status == "failed":
        return tool_error(finished.path, finished.error_code, finished.error)
    doubt = ", and may have had its effect" if finished.status == "abandoned" else ""
    return f"The call was cut short{doubt}."


def new_items(call: AgentCall) -> Iterator[JsonObject]:
    """What the agent has added to the conversation, as that stands."""
    if call.started.effect and call.ending and call.ending.status == "success":
        yield said(call.ending.output)
    for turn in call.turns.standing.values():
        if turn.reply and turn.reply.status == "success" and not turn.is_summary:
            yield from reply_items(turn.reply.output)
            yield from (result_item(turn.results[at]) for at in turn.calls if at in turn.results)
