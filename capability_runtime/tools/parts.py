"""A result that holds a picture is a list of chat content parts."""

import re

from capability_runtime.specs.values import JsonObject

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
