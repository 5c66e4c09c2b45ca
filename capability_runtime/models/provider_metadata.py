"""Private notes on an assistant message, by which a later turn knows what an earlier one did.

They travel with the conversation, so no state is shared between runs. They hold no URL and no
key, and never go on the wire.

origin:     a hash of the endpoint and model that made the message
prompt:     that request's reported tokens, and the characters that it held
inline:     "tag" or "parts", when the reasoning came inside `content`
items:      the order and ids of a Responses reply's items, with its reasoning items whole
malformed:  a call must be mended before it is sent back
"""

from collections.abc import Iterator
from dataclasses import replace

from capability_runtime.models.parsing import object_of, objects_of, pieces_of, text_of
from capability_runtime.protocol.chat import ChatReply, ChatRequest
from capability_runtime.specs.values import JsonObject, encode

METADATA = "_notes"
REASONING_TEXT = ("reasoning_content", "reasoning")

_CLEAR_GROWTH = 200  # characters, which no tokenizer takes for free


def metadata_of(message: JsonObject) -> JsonObject:
    return object_of(message.get(METADATA))


def with_provider_metadata(reply: ChatReply, request: ChatRequest, origin: str) -> ChatReply:
    """`reply` marked with its origin, and with a warning if the server cut the prompt."""
    notes = {**metadata_of(reply.message), "origin": origin}
    warnings = reply.warnings
    if tokens := reply.usage.input_tokens:
        texts = list(_texts(request))
        size = sum(map(len, texts))
        notes["prompt"] = [tokens, size]
        if _too_few(tokens, size, texts) or _stopped_growing(tokens, size, request, origin):
            warnings += (
                f"the endpoint counted only {tokens} tokens in a prompt of {size} characters, so "
                "it has probably cut the prompt; raise the server's context length (for Ollama, "
                "OLLAMA_CONTEXT_LENGTH) and set the model's context_window to it",
            )
    return replace(reply, message={**reply.message, METADATA: notes}, warnings=warnings)


def _texts(request: ChatRequest) -> Iterator[str]:
    yield encode(request.tools)
    for message in request.messages:
        if type(content := message.get("content")) is str:
            yield content
        elif content:
            yield from (text for _, text in pieces_of(content))
        for call in message.get("tool_calls") or ():
            yield text_of(object_of(call.get("function")).get("arguments"))


def _too_few(tokens: int, size: int, texts: list[str]) -> bool:
    # Nearly every word takes a token at least. The first test spares most requests the count.
    enough = 2 * tokens + _CLEAR_GROWTH
    return size > 2 * enough and sum(len(text.split()) for text in texts) > enough


def _stopped_growing(tokens: int, size: int, request: ChatRequest, origin: str) -> bool:
    messages = request.messages
    earlier = next((metadata_of(m) for m in reversed(messages) if m.get("role") == "assistant"), {})
    if earlier.get("origin") != origin or "prompt" not in earlier:
        return False
    tokens_then, size_then = earlier["prompt"]
    if tokens > tokens_then or size < size_then + _CLEAR_GROWTH:
        return False
    # Images and reasoning take tokens that `size` does not see, and both get dropped with age.
    new_question = messages[-1].get("role") == "user"
    return not any(
        any(part.get("type") != "text" for part in objects_of(message.get("content")))
        or (new_question and _has_reasoning(message))
        for message in messages
    )


def _has_reasoning(message: JsonObject) -> bool:
    return any(key in message for key in REASONING_TEXT) or any(
        item.get("type") == "reasoning" for item in objects_of(metadata_of(message).get("items"))
    )
