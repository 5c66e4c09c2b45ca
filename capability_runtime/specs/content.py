"""A message's content: text, or a list of parts in OpenAI's chat shape."""

import re

from capability_runtime.specs.values import JsonObject, JsonValue, as_text

_STARTS = {
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8[79]a",
    "image/webp": b"RIFF....WEBPVP8",
}
IMAGE_TYPES = tuple(_STARTS)
"""Those that models take. Any other would fail every later request of the conversation."""


def image_part(media_type: str, base64: str) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{base64}"}}


def image_type(head: bytes) -> str | None:
    """The media type of a picture that starts with these bytes."""
    return next((kind for kind, start in _STARTS.items() if re.match(start, head, re.DOTALL)), None)


def text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def parts_of(content: JsonValue) -> list[JsonObject]:
    return content if isinstance(content, list) else [text_part(content)]


def images_in(value: JsonValue) -> list[JsonObject]:
    """The pictures of a value that is made of nothing but text and image parts."""
    if not isinstance(value, list) or not all(map(_is_part, value)):
        return []
    return [part for part in value if part["type"] == "image_url"]


def _is_part(part: JsonValue) -> bool:
    match part:
        case {"type": "text", "text": str()} | {"type": "image_url", "image_url": {"url": str()}}:
            return True
    return False


def text_in(value: JsonValue) -> str:
    """A tool's output as a model reads it, less any pictures."""
    if images_in(value):
        return "\n".join(part["text"] for part in value if part["type"] == "text")
    return as_text(value)


def tool_error(path: str, code: str | None, error: str | None) -> str:
    """A failed call as a model reads it. It has no use for the call's own path."""
    return f"Error ({code}): {(error or '').removeprefix(f'{path}: ')}"


def appended(content: JsonValue, note: str) -> JsonValue:
    if not note:
        return content
    return f"{content}\n\n{note}" if isinstance(content, str) else [*content, text_part(note)]


def file_part(name: str, data: bytes, base64: str) -> JsonObject | None:
    """For a PDF or a picture, whatever its name says."""
    if data.startswith(b"%PDF-"):
        url = f"data:application/pdf;base64,{base64}"
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    kind = image_type(data)
    return image_part(kind, base64) if kind else None


def said_in(input: JsonObject) -> JsonValue:
    """An agent's input as its user's words, where it has no `prompt`."""
    match said := input.get("message", input):
        case [_, *_] if all(isinstance(part, dict) and "type" in part for part in said):
            return said
    return as_text(said)
