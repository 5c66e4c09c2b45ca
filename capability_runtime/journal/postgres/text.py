"""Escapes text for PostgreSQL, which can store neither a NUL nor a lone surrogate.

JSON's escapes serve for both. Values are kept as text, since `jsonb` would reorder their keys.
"""

import json
from typing import overload

from capability_runtime.specs.values import JsonValue, canonical, digest, encode

OF_OWNER = "hashtextextended(owner, 0) = hashtextextended(%(owner)s, 0) AND owner = %(owner)s"
"""An owner may be too long for an index, so the index holds its hash."""


def json_text(value: JsonValue) -> str:
    text = encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@overload
def escape(name: str) -> str: ...
@overload
def escape(name: None) -> None: ...
def escape(name: str | None) -> str | None:
    """Escape a name. An ordinary name is unchanged, and a prefix remains a prefix."""
    return None if name is None else json_text(str(name))[1:-1]


@overload
def unescape(text: str) -> str: ...
@overload
def unescape(text: None) -> None: ...
def unescape(text: str | None) -> str | None:
    return json.loads(f'"{text}"') if text and "\\" in text else text


def short_name(*parts: str | None) -> str:
    """Return a hash that stands for texts of any length in an index or a notification."""
    return digest(canonical(parts))
