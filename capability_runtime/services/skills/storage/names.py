"""Names that the Agent Skills format allows, and that are safe as a folder's."""

import re
import unicodedata
from collections.abc import Container
from itertools import count

from capability_runtime.specs.values import canonical, digest

MAX_CHARS = 64
_MAX_BYTES = 200
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(?:com|lpt)\d")


def is_valid(name: str) -> bool:
    return (
        len(name) <= MAX_CHARS
        and all(word.isalnum() for word in name.split("-"))
        and name == unicodedata.normalize("NFKC", name) == name.lower()
    )


def slug(text: str, room: int = MAX_CHARS) -> str:
    """The letters and digits of `text`, in its own script. Empty if it has none."""
    folded = unicodedata.normalize("NFKC", text[:500]).lower()
    # The format allows no vowel signs or other marks, and a hyphen for each would shred words.
    kept = (c if c.isalnum() else " " for c in folded if unicodedata.category(c)[0] != "M")
    name = "-".join(unicodedata.normalize("NFKC", "".join(kept)).split())[:room]
    name = name.encode()[:_MAX_BYTES].decode(errors="ignore").strip("-")
    return name if is_valid(name) else ""


def free_name(title: str, taken: Container[str]) -> str:
    base = slug(title, MAX_CHARS - 6) or "skill"
    names = (base if n == 1 else f"{base}-{n}" for n in count(1))
    return next(it for it in names if it not in taken and not _WINDOWS_DEVICE.fullmatch(it))


def file_name(text: str) -> str:
    """Different for each text, even on a disk that ignores case, and still recognisable."""
    return f"{slug(text, 24) or 'x'}-{digest(canonical(text))[:24]}"
