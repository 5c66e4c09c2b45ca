"""Takes out of a value what must not be in a JSON file: pictures, and credentials.

The journal is free of the secrets that the host configured. These are the ones that only their
names give away, such as a header in an agent's `settings` or in a tool's arguments.
"""

import re
from collections.abc import Iterator

from capability_runtime.services.credentials import SECRET, names_a_secret, without_credentials
from capability_runtime.specs.values import JsonObject, JsonValue

OMITTED = "[omitted]"

_SETTING = re.compile(r"header|cookie|query|secret|passw|credential|(?:\b|_)(?:key|token)$", re.I)


def redacted(value: JsonValue) -> JsonValue:
    if isinstance(value, str):
        return without_credentials(value)
    if isinstance(value, list):
        return list(map(redacted, value))
    if isinstance(value, dict):
        return {key: _field(key, item) for key, item in value.items()}
    return value


def _field(key: str, value: JsonValue) -> JsonValue:
    is_schema = isinstance(value, dict) and "url" not in value  # of a tool's parameter
    if key == "image_url" and not is_schema:
        return OMITTED
    if isinstance(value, list) and names_a_secret(key):
        return [_field(key, item) for item in value]
    return SECRET if type(value) in (str, int) and names_a_secret(key) else redacted(value)


def safe_settings(settings: JsonObject) -> JsonObject:
    """A request's settings are held to a stricter rule, since any header may hold a key."""
    safe = dict(settings)
    for name, value in settings.items():
        if _SETTING.search(name):
            safe[name] = SECRET
        elif isinstance(value, dict) and name != "response_format":
            safe[name] = safe_settings(value)
    return safe


def pictures_in(value: JsonValue) -> Iterator[str]:
    """The data URLs that `redacted` leaves out."""
    if isinstance(value, list):
        for item in value:
            yield from pictures_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            url = item.get("url") if isinstance(item, dict) else item
            if key != "image_url":
                yield from pictures_in(item)
            elif isinstance(url, str) and url.startswith("data:"):
                yield url
