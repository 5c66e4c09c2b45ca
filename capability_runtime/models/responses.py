"""The Responses API, used without server-side state: the journal is the only memory."""

from capability_runtime.errors import ModelError
from capability_runtime.models.draft import Draft
from capability_runtime.models.faults import complaint, filtered, refusal
from capability_runtime.models.lenient import (
    arguments_of,
    joined,
    object_of,
    objects_of,
    text_of,
    tool_names,
    usage_of,
)
from capability_runtime.models.notes import NOTES, notes_of
from capability_runtime.models.responses_input import COMPUTER, input_items, settings_for, tools_for
from capability_runtime.models.transport import HttpBackend, Reader
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject, encode

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_NO_NEWS = ("response.created", "response.queued", "response.in_progress")


class ResponsesBackend(HttpBackend):
    """Reaches a model at `/responses` through an `openai.AsyncOpenAI` client."""

    path = "/responses"

    def _body(self, request: ChatRequest, origin: str) -> JsonObject:
        native = self.profile.computer_tool and COMPUTER in tool_names(request.tools)
        settings = {"store": False, **settings_for(request.settings, native)}
        return {
            "model": request.model,
            "input": input_items(request.messages, self.profile, origin, native),
            **self._options(settings, tools_for(request.tools, native)),
        }

    def _reader(self, request: ChatRequest, listener: ChatListener) -> Reader:
        return ResponsesReader(listener)


class ResponsesReader:
    """Builds one assistant message, in the chat shape, from a response's events and items."""

    def __init__(self, listener: ChatListener) -> None:
        self.finished = False
        self.closed = False
        self._draft = Draft(listener)
        self._items: dict[str, JsonObject] = {}
        self._arguments: dict[str, list[str]] = {}
        self._thoughts: dict[str, JsonObject] = {}
        self._response: JsonObject = {}

    def event(self, event: JsonObject) -> bool:
        kind, delta = text_of(event.get("type")), text_of(event.get("delta"))
        if kind == "response.output_text.delta":
            return self._draft.content(delta)
        if kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._draft.reasoning(delta)
        elif kind == "response.reasoning_summary_part.added" and self._draft.has_reasoning:
            self._draft.reasoning("\n\n")
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item = object_of(event.get("item"))
            self._items[key := str(item.get("id") or event.get("output_index"))] = item
            self._arguments.pop(key, None)
            # Only this event is sure to hold the whole of the encrypted reasoning.
            if kind.endswith(".done") and item.get("encrypted_content") and item.get("id"):
                self._thoughts[str(item["id"])] = item
        elif kind == "response.function_call_arguments.delta":
            if (key := str(event.get("item_id") or event.get("output_index"))) in self._items:
                self._arguments.setdefault(key, []).append(delta)
        elif kind in _ENDINGS:
            self._end({**object_of(event.get("response")), "status": kind.partition(".")[2]})
        elif kind == "error":
            raise complaint(event)
        if kind.endswith(".delta"):
            return bool(delta)
        return kind.startswith("response.") and kind not in _NO_NEWS

    def whole(self, body: JsonObject) -> None:
        if "output" not in body:
            raise complaint(body, 200)
        self._end(body)

    def _end(self, response: JsonObject) -> None:
        if response.get("error"):
            raise complaint(response)
        if response.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise ModelError(f"the response's status is {response['status']}", retryable=True)
        self._response = response
        self.finished = self.closed = True

    def reply(self) -> ChatReply:
        if not self.finished:
            raise ModelError("the stream ended before the reply did", retryable=True)
        response, draft = self._response, self._draft
        if object_of(response.get("incomplete_details")).get("reason") == "content_filter":
            raise filtered()
        for key, pieces in self._arguments.items():
            item = self._items[key]
            item["arguments"] = arguments_of(item.get("arguments")) + "".join(pieces)
        items = objects_of(response.get("output")) or list(self._items.values())
        heard_text, heard_reasoning = draft.has_content, draft.has_reasoning
        calls: list[JsonObject] = []
        outline: list[JsonObject] = []
        for item in items:
            kind = item.get("type")
            entry = {key: item[key] for key in ("type", "id", "phase") if item.get(key)}
            if kind == "reasoning":
                item = self._thoughts.get(str(item.get("id")), item)
                entry = {k: v for k, v in item.items() if v is not None and k != "status"}
                if not heard_reasoning:
                    draft.reasoning(joined(item.get("content")) or joined(item.get("summary")))
            elif kind == "message":
                for part in objects_of(item.get("content")):
                    if part.get("type") == "refusal":
                        raise refusal(text_of(part.get("refusal")))
                entry["length"] = len(text := joined(item.get("content")))
                if not heard_text:
                    draft.content(text)
            elif kind == "function_call":
                calls.append(_call(item, text_of(item.get("name")), item.get("arguments")))
            elif kind == "computer_call":
                calls.append(_call(item, COMPUTER, _computer_arguments(item)))
                entry["batch"] = bool(item.get("actions"))
            else:  # the work of a tool that the server runs itself
                entry = item
            outline.append(entry)
        message = draft.message()
        if calls:
            message["tool_calls"] = calls
        message[NOTES] = {**notes_of(message), "items": outline}
        return ChatReply(
            message,
            usage_of(response.get("usage"), Usage()),
            text_of(response.get("model")) or None,
            any(part.get("status") == "incomplete" for part in (response, *items)),
        )


def _call(item: JsonObject, name: str, arguments: object) -> JsonObject:
    function = {"name": name, "arguments": arguments_of(arguments)}
    return {"id": text_of(item.get("call_id")), "type": "function", "function": function}


def _computer_arguments(item: JsonObject) -> str:
    actions = objects_of(item.get("actions")) or objects_of([item.get("action")])
    arguments = {"actions": [{k: v for k, v in a.items() if v is not None} for a in actions]}
    if checks := objects_of(item.get("pending_safety_checks")):
        arguments["pending_safety_checks"] = checks
    return encode(arguments)
