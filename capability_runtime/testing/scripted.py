"""A model that says what a test tells it to, and a switch that keeps real ones out."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from capability_runtime.errors import ModelError
from capability_runtime.models.gateway import OFFLINE
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.values import JsonObject, as_text, short_repr, to_json

Reply: TypeAlias = str | JsonObject | list[JsonObject] | Exception


def tool_call(name: str, /, **arguments: object) -> JsonObject:
    """A reply that calls a tool. A list of these is one reply that calls several."""
    call = {
        "type": "function",
        "function": {"name": name, "arguments": as_text(to_json(arguments))},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class ScriptedBackend:
    """A `ChatBackend` that gives its replies in turn. A function in the last place gives the rest.

    A reply is text, an object to answer with as JSON, a `tool_call`, or an exception to raise.
    """

    def __init__(self, *replies: Reply | Callable[[ChatRequest], Reply]) -> None:
        self.requests: list[ChatRequest] = []
        self.unused = list(replies)

    def say(self, *replies: Reply | Callable[[ChatRequest], Reply]) -> None:
        self.unused += replies

    async def complete(self, request: ChatRequest, listener: ChatListener) -> ChatReply:
        self.requests.append(request)
        if not self.unused:
            last = short_repr(request.messages[-1].get("content"))
            raise ModelError(f"the script has no reply to request {len(self.requests)}: {last}")
        is_standing = len(self.unused) == 1 and callable(self.unused[0])
        reply = self.unused[0] if is_standing else self.unused.pop(0)
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, list):
            return ChatReply(
                {**reply[0], "tool_calls": [it for one in reply for it in one["tool_calls"]]}
            )
        if isinstance(reply, dict) and reply.get("role") == "assistant":
            return ChatReply(reply)
        listener.text(text := as_text(reply))
        return ChatReply({"role": "assistant", "content": text})


@contextmanager
def forbid_live_models() -> Iterator[None]:
    """Within it, no runtime of this process or of its children sends a request to an endpoint."""
    before = os.environ.get(OFFLINE)
    os.environ[OFFLINE] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[OFFLINE]
        else:
            os.environ[OFFLINE] = before
