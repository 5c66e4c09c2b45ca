"""Opening a file that may be anything, and telling what it holds."""

import codecs
import os
import stat
from pathlib import Path
from typing import BinaryIO

from capability_runtime.errors import ToolError, closest

HEAD_BYTES = 8192
# A FIFO would block `open`, and a link could have appeared since the path was resolved.
_CAREFULLY = sum(getattr(os, flag, 0) for flag in ("O_NONBLOCK", "O_NOFOLLOW"))
_MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}


def open_regular(real: Path, path: str) -> BinaryIO:
    """`path` is what the caller called it."""
    try:
        mode = real.stat().st_mode
    except FileNotFoundError:
        near = closest(real.name, os.listdir(real.parent)[:2000] if real.parent.is_dir() else ())
        hint = f"; did you mean '{near}'?" if near else ""
        raise ToolError(f"there is no file '{path}'{hint}") from None
    if stat.S_ISDIR(mode):
        raise ToolError(f"'{path}' is a folder, not a file")
    if not stat.S_ISREG(mode):
        raise ToolError(f"'{path}' is a pipe, a socket or a device, not a regular file")
    return open(real, "rb", opener=lambda name, flags: os.open(name, flags | _CAREFULLY))


def encoding_of(head: bytes) -> tuple[str, bytes] | None:
    """The encoding and byte order mark of a file that starts so, unless it is binary."""
    for encoding, mark in _MARKS.items():
        if head.startswith(mark):
            return encoding, mark
    return None if b"\0" in head[:HEAD_BYTES] else ("utf-8", b"")
