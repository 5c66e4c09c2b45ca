"""A request in the chat shape, written for the Responses API."""

from collections.abc import Iterator
from itertools import takewhile

from capability_runtime.models.history import call_id, sendable, split_result
from capability_runtime.models.lenient import joined, json_object, object_of, objects_of
from capability_runtime.models.notes import notes_of
from capability_runtime.specs.models import Profile
from capability_runtime.specs.values import JsonObject, JsonValue

COMPUTER = "computer"
"""The function tool that stands for the native computer tool everywhere but on the wire."""

_CALLS = ("function_call", "computer_call")


def tools_for(tools: list[JsonObject], native: bool) -> list[JsonObject]:
    def tool_for(tool: JsonObject) -> JsonObject:
        if "function" not in tool:
            return tool
        if native and tool["function"]["name"] == COMPUTER:
            return {"type": "computer"}
        # Unlike Chat Completions, this API takes a schema as strict unless told otherwise.
        return {"type": "function", "strict": False, "parameters": None, **tool["function"]}

    return [tool_for(tool) for tool in tools]


def settings_for(given: JsonObject, native: bool) -> JsonObject:
    """Settings under this API's names, so that one agent runs on either API."""
    settings = dict(given)

    def nest(group: str, key: str, value: JsonValue) -> None:
        if value is not None:
            settings[group] = {**object_of(settings.get(group)), key: value}

    for name in ("max_tokens", "max_completion_tokens"):
        if name in settings:
            settings.setdefault("max_output_tokens", settings.pop(name))
    shape = settings.pop("response_format", None)
    if "json_schema" in object_of(shape):
        shape = {"type": "json_schema", "strict": False, **object_of(shape["json_schema"])}
    nest("text", "format", shape)
    nest("text", "verbosity", settings.pop("verbosity", None))
    nest("reasoning", "effort", settings.pop("reasoning_effort", None))
    if name := object_of(object_of(settings.get("tool_choice")).get("function")).get("name", ""):
        named = {"type": "function", "name": name}
        settings["tool_choice"] = {"type": "computer"} if native and name == COMPUTER else named
    return settings


def input_items(
    messages: list[JsonObject], profile: Profile, origin: str, native: bool
) -> list[JsonObject]:
    items: list[JsonObject] = []
    position = 0
    while position < len(messages):
        message = messages[position]
        position += 1
        if message.get("role") not in ("assistant", "tool"):
            items.append({"role": message.get("role"), "content": _content(message.get("content"))})
            continue
        if message["role"] == "tool":  # its call is gone; the server may say what it thinks
            message, position = {}, position - 1
        later = (messages[n] for n in range(position, len(messages)))
        results = list(takewhile(lambda result: result.get("role") == "tool", later))
        position += len(results)
        items += _Turn(message, results, profile).items(origin, native)
    return items


def _content(content: JsonValue) -> JsonValue:
    return [_part(part) for part in content] if type(content) is list else content or ""


def _part(part: JsonObject) -> JsonObject:
    match part.get("type"):
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            detail = object_of(part["image_url"]).get("detail", "auto")
            return {"type": "input_image", "image_url": _image_url(part), "detail": detail}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part


def _image_url(part: JsonObject) -> JsonValue:
    image = part["image_url"]
    return image.get("url") if type(image) is dict else image


class _Turn:
    """One assistant message and the results of its calls."""

    def __init__(self, message: JsonObject, results: list[JsonObject], profile: Profile) -> None:
        self._notes = notes_of(message)
        self._text = joined(message.get("content"))
        self._calls = objects_of(message.get("tool_calls"))
        self._results = results
        self._profile = profile
        self._screenshots = {
            result["tool_call_id"]: _image_url(part)
            for result in results
            for part in objects_of(result.get("content"))
            if part.get("type") == "image_url"
        }
        self._checks: dict[str, list[JsonObject]] = {}
        """The safety checks of each call that goes back as a `computer_call`."""

    def items(self, origin: str, native: bool) -> Iterator[JsonObject]:
        outline = objects_of(self._notes.get("items"))
        if outline and self._notes.get("origin") == origin and self._fits(outline, native):
            yield from self._as_received(outline)
        else:
            if self._text:
                yield {"role": "assistant", "content": self._text}
            yield from map(self._function_call, self._calls)
        yield from self._outputs()

    def _fits(self, outline: list[JsonObject], native: bool) -> bool:
        """Whether the reply can go back item for item; reasoning is refused without what it led to.

        A `computer_call` can be answered only by a screenshot, which also acknowledges its safety
        checks. So one that was denied, failed or has lost its screenshot goes back as a function
        call, whose result can say so.
        """
        entries = [entry for entry in outline if entry.get("type") in _CALLS]
        has_message = any(entry.get("type") == "message" for entry in outline)
        return (
            len(entries) == len(self._calls)
            and (has_message or not self._text)
            and all(
                entry["type"] == "function_call" or (native and call["id"] in self._screenshots)
                for entry, call in zip(entries, self._calls, strict=True)
            )
        )

    def _as_received(self, outline: list[JsonObject]) -> Iterator[JsonObject]:
        thoughts = [entry for entry in outline if entry.get("type") == "reasoning"]
        # The server stored nothing, so an id alone would point at nothing.
        keep = self._profile.reasoning != "drop" and all(
            thought.get("encrypted_content") or thought.get("content") for thought in thoughts
        )
        last = next((entry for entry in outline[::-1] if entry.get("type") == "message"), None)
        calls, text = iter(self._calls), self._text
        for entry in outline:
            kind = entry.get("type")
            id = {"id": entry["id"]} if keep and "id" in entry else {}
            if kind == "function_call":
                yield self._function_call(next(calls)) | id
            elif kind == "computer_call":
                yield self._computer_call(next(calls), entry)
            elif kind == "message":
                cut = len(text) if entry is last else entry["length"]
                said, text = text[:cut], text[cut:]
                item: JsonObject = {"role": "assistant", "content": said}
                if id:
                    part = {"type": "output_text", "text": said, "annotations": []}
                    item |= {"type": "message", "status": "completed", "content": [part], **id}
                yield item | ({"phase": entry["phase"]} if "phase" in entry else {})
            elif keep:
                yield entry

    def _function_call(self, call: JsonObject) -> JsonObject:
        id = call_id(call.get("id", ""), self._profile)
        return {"type": "function_call", "call_id": id, **sendable(object_of(call.get("function")))}

    def _computer_call(self, call: JsonObject, entry: JsonObject) -> JsonObject:
        arguments = json_object(call["function"]["arguments"]) or {}
        actions = objects_of(arguments.get("actions"))
        checks = self._checks[call["id"]] = objects_of(arguments.get("pending_safety_checks"))
        return {
            "type": "computer_call",
            **({"id": entry["id"]} if "id" in entry else {}),
            "call_id": call_id(call["id"], self._profile),
            "status": "completed",
            "pending_safety_checks": checks,
            **({"actions": actions} if entry["batch"] or not actions else {"action": actions[0]}),
        }

    def _outputs(self) -> Iterator[JsonObject]:
        after: list[JsonObject] = []
        for result in self._results:
            stored_id = result.get("tool_call_id", "")
            id = call_id(stored_id, self._profile)
            if stored_id not in self._checks:
                text, media = split_result({**result, "tool_call_id": id})
                after += media
                yield {"type": "function_call_output", "call_id": id, "output": text}
                continue
            screenshot = {"type": "computer_screenshot", "image_url": self._screenshots[stored_id]}
            output = {"type": "computer_call_output", "call_id": id, "output": screenshot}
            checks = self._checks[stored_id]
            yield {**output, "acknowledged_safety_checks": checks} if checks else output
            if text := joined(result["content"]):  # the native result has no place for it
                after.append({"type": "text", "text": f"The result of call {id} also said: {text}"})
        if after:
            yield {"role": "user", "content": _content(after)}
