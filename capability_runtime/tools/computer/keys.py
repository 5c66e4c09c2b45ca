"""The names that models give keys, as Playwright's."""

import re
from collections.abc import Sequence

from capability_runtime.errors import ToolError, suggest

_OWN = (
    *("Alt", "Control", "Meta", "Shift", "CapsLock", "ContextMenu", "Backspace", "Delete", "End"),
    *("Enter", "Escape", "Home", "Insert", "PageDown", "PageUp", "Space", "Tab"),
    *("ArrowDown", "ArrowLeft", "ArrowRight", "ArrowUp", *(f"F{n}" for n in range(1, 13))),
)
_NAMES = {
    **{name.lower(): name for name in _OWN},
    **{way.lower(): f"Arrow{way}" for way in ("Down", "Left", "Right", "Up")},
    **dict.fromkeys(("cmd", "command", "super", "win", "windows"), "Meta"),
    "ctrl": "Control",
    "option": "Alt",
    "return": "Enter",
    "esc": "Escape",
    "del": "Delete",
    "ins": "Insert",
    "pgup": "PageUp",
    "pgdn": "PageDown",
    "plus": "+",
    "minus": "-",
}


def key_names(keys: Sequence[str]) -> list[str]:
    """Some models write a whole combination as one key, such as `ctrl+a`."""
    return [_name(key) for written in keys for key in re.split(r"(?<=\w)\+(?=.)", written)]


def _name(key: str) -> str:
    if len(key) == 1 and key.isascii() and (key.isprintable() or key == "\n"):
        # By its place on the keyboard, so that Shift alone decides between `a` and `A`.
        return f"Key{key.upper()}" if key.isalpha() else f"Digit{key}" if key.isdigit() else key
    if name := _NAMES.get(re.sub(r"[ _-]", "", key.lower())):
        return name
    hint = suggest(key, _NAMES) or "; to enter text, use the type action"
    raise ToolError(f"there is no key '{key[:40]}'{hint}")
