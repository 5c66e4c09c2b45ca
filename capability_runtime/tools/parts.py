"""A result that holds a picture is a list of chat content parts."""

from capability_runtime.specs.values import JsonObject

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that models take. Any other would fail every later request of the conversation."""


def text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def image_part(media_type: str, base64: str) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{base64}"}}
