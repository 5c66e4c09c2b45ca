"""A model backend with scripted replies, and a switch that blocks requests to real models."""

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
    """Return a reply that calls a tool. A list of these is one reply that calls several."""
    function = {"name": name, "arguments": as_text(to_json(arguments))}
    call = {"type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class ScriptedBackend:
    """A `ChatBackend` that gives its replies in order, and raises `ModelError` when they run out.

    A reply is text, an object to answer with as JSON, a `tool_call`, an exception to raise, or a
    function from the request to one of those. A function in the last place answers all further
    requests. `requests` has the requests so far, and `unused` the replies that are left.
    """

    def __init__(self, *replies: Reply | Callable[[ChatRequest], Reply]) -> None:
        self.requests: list[ChatRequest] = []
        self.unused = list(replies)

    def say(self, *replies: Reply | Callable[[ChatRequest], Reply]) -> None:
        """Add replies to the end of the script."""
        self.unused += replies

    async def complete(self, request: ChatRequest, listener: ChatListener) -> ChatReply:
        """Record the request, and return the next reply."""
        self.requests.append(request)
        if not self.unused:
            last = short_repr(request.messages[-1].get("content"))
            raise ModelError(f"the script has no reply to request {len(self.requests)}: {last}")
        is_repeated = len(self.unused) == 1 and callable(self.unused[0])
        reply = self.unused[0] if is_repeated else self.unused.pop(0)
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, list):
            calls = [call for one in reply for call in one["tool_calls"]]
            return ChatReply({**reply[0], "tool_calls": calls})
        if isinstance(reply, dict) and reply.get("role") == "assistant":
            return ChatReply(reply)
        listener.text(text := as_text(reply))
        return ChatReply({"role": "assistant", "content": text})


@contextmanager
def forbid_live_models() -> Iterator[None]:
    """Block requests to model endpoints, from this process and its children, during a block."""
    before = os.environ.get(OFFLINE)
    os.environ[OFFLINE] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[OFFLINE]
        else:
            os.environ[OFFLINE] = before
