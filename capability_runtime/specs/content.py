"""A message's content: text, or a list of parts in OpenAI's chat shape."""

from capability_runtime.specs.values import JsonObject, JsonValue, as_text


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
