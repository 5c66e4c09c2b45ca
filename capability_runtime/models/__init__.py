"""How models are reached. Replies are read leniently and requests are written conservatively.

A backend makes one attempt. The gateway above it owns retries, fallbacks, cost and secrets, and
gives every reply one shape. What differs between servers is data, in a `Profile`.
"""

from capability_runtime.errors import ContextWindowError, ModelError
from capability_runtime.models.chat import ChatCompletionsBackend
from capability_runtime.models.responses import ResponsesBackend
from capability_runtime.protocol.chat import ChatBackend, ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.models import Price, Profile

__all__ = [
    "ChatBackend",
    "ChatCompletionsBackend",
    "ChatListener",
    "ChatReply",
    "ChatRequest",
    "ContextWindowError",
    "ModelError",
    "Price",
    "Profile",
    "ResponsesBackend",
]
