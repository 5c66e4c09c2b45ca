"""One file of JSON lines, read and written so that a crash costs at most the line it cut."""

import codecs
import io
import json
import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NoReturn

from capability_runtime.errors import StoreError
from capability_runtime.protocol.sessions import OPENING_LINES, SessionLines
from capability_runtime.specs.limits import is_deeper
from capability_runtime.specs.values import MAX_DEPTH, JsonObject, encode, well_formed
from capability_runtime.textfiles import (
    Unreadable,
    atomic_write,
    encoding_of,
    json_error_hint,
    read_text,
)

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BLANK = " \t\r\n\0"  # a power cut can leave zeros
_DEPTH = MAX_DEPTH + 10  # a line wraps its message
_CHECK_BYTES = 256
_BLOCK_BYTES = 65536


@dataclass(frozen=True, slots=True)
class _Cursor:
    """Where a read stopped, and enough to tell an append from a change to what came before."""

    stat: os.stat_result
    offset: int
    line_feeds: int
    last_bytes: bytes

    def is_valid_for(self, file: BinaryIO, now: os.stat_result) -> bool:
        then = self.stat
        is_edited = now.st_size <= then.st_size and now.st_mtime_ns != then.st_mtime_ns
        return (
            now.st_ino == then.st_ino
            and not is_edited
            and _bytes_before(file, self.offset) == self.last_bytes
        )


def read(path: Path, cursor: object) -> SessionLines:
    with path.open("rb") as saved:
        stat, offset, line_feeds = os.fstat(saved.fileno()), 0, 0
        file = _as_utf8(saved, path)
        if isinstance(cursor, _Cursor) and cursor.is_valid_for(file, stat):
            offset, line_feeds = cursor.offset, cursor.line_feeds
        file.seek(offset)
        is_whole, lines = not offset, []
        for line in file:  # bytes are split on LF alone
            entry, is_ended = _parse(line), line.endswith(b"\n")
            if isinstance(entry, str) and _has_bare_returns(line):
                raise StoreError(f"the lines of {path} end with CR alone; save it with LF or CRLF")
            if not is_ended and _is_torn(line, entry):
                break  # torn, or being written just now
            if entry is not None:
                lines.append((line_feeds + 1, entry))
            offset, line_feeds = offset + len(line), line_feeds + is_ended
        cursor = _Cursor(stat, offset, line_feeds, _bytes_before(file, offset))
    return SessionLines(lines, cursor, is_whole, str(path))


def opening(path: Path, count: int = OPENING_LINES) -> list[JsonObject]:
    """Return the first entries of a file, skipping lines that cannot be read."""
    with path.open("rb") as file, suppress(StoreError):  # which `read` will raise
        lines = (entry for entry in map(_parse, _as_utf8(file, path)) if entry is not None)
        return [entry for entry in islice(lines, count) if isinstance(entry, dict)]
    return []


def header(opening: Sequence[JsonObject]) -> JsonObject:
    """Return the payload of a file's first entry, or an empty object if that is no header."""
    match opening:
        case [{"type": "session", "session": {"cwd": str()} as payload}, *_]:
            return dict(payload)
    return {}


def append(path: Path, entries: Sequence[JsonObject]) -> None:
    data = _lines(entries)
    with path.open("rb") as saved:
        converted = _as_utf8(saved, path)
    if converted is not saved:
        _replace(path, converted.read())
    with path.open("r+b") as file:
        start = _last_line_start(file)
        file.seek(start)
        if _is_torn(last := file.read(), _parse(last)):
            file.seek(start)
            file.truncate()
        else:
            data = b"\n" + data  # it lacks only its line feed
        file.write(data)
        file.flush()
        _touch(path)
        os.fsync(file.fileno())


def write(path: Path, entries: Sequence[JsonObject]) -> None:
    _replace(path, _lines(entries))


def _replace(path: Path, data: bytes) -> None:
    atomic_write(path, data, temporary=path.with_suffix(".draft"))
    _touch(path)


def _as_utf8(file: BinaryIO, path: Path) -> BinaryIO:
    """Return the file rewound, or a UTF-8 copy in memory if it was saved as UTF-16."""
    encoding = encoding_of(head := file.read(4))
    # Without a byte order mark, zeros may also be what a power cut has left of a line.
    is_marked = encoding == "utf-16"
    is_utf16 = len(head) == 4 and (is_marked or ("utf-16" in encoding and b"{" in head[:2]))
    file.seek(0)
    try:
        return io.BytesIO(read_text(file.read(), str(path), None).encode()) if is_utf16 else file
    except Unreadable as error:
        raise StoreError(str(error.problem)) from None


def _lines(entries: Sequence[JsonObject]) -> bytes:
    return "".join(encode(entry) + "\n" for entry in entries).encode()


def _touch(path: Path) -> None:
    now = time.time_ns()
    os.utime(path, ns=(now, now))  # a file system's own clock is too coarse to find the latest


def _bytes_before(file: BinaryIO, offset: int) -> bytes:
    start = file.seek(max(0, offset - _CHECK_BYTES))
    return file.read(offset - start)


def _last_line_start(file: BinaryIO) -> int:
    end, size = file.seek(0, os.SEEK_END), 1
    while end:
        start = file.seek(max(0, end - size))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
        end, size = start, _BLOCK_BYTES
    return 0


def _has_bare_returns(line: bytes) -> bool:
    return b"}\r{" in line and isinstance(_parse(line.partition(b"\r")[0]), dict)


def _is_torn(line: bytes, entry: JsonObject | str | None) -> bool:
    """Return whether an unfinished line holds less than one entry. More than one is damage."""
    if not isinstance(entry, str):
        return entry is None
    try:
        json.JSONDecoder(strict=False).raw_decode(line.decode("utf-8-sig", "replace").lstrip())
    except (ValueError, RecursionError):
        return True
    return False


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse(text)


_decode = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite, strict=False).decode


def _parse(line: bytes) -> JsonObject | str | None:
    """Return the line's entry, or the reason why it is invalid, or `None` if it is blank."""
    try:
        if not (text := line.removeprefix(codecs.BOM_UTF8).decode().strip(_BLANK)):
            return None
        entry = _decode(text)
        if len(text) > 2 * _DEPTH and is_deeper(entry, _DEPTH):
            raise RecursionError
        if _SURROGATE.search(text):  # half of a pair could be neither sent nor stored
            entry = _decode(well_formed(json.dumps(entry, ensure_ascii=False)))
    except UnicodeError:
        return "it is not UTF-8"
    except json.JSONDecodeError as error:
        reason = json_error_hint(error) or error.msg.removesuffix(" at")
        return f"it is not JSON ({reason} at column {error.colno})"
    except (ValueError, RecursionError):
        return "it holds a number or a depth that is beyond JSON"
    return entry if isinstance(entry, dict) else "it is not a JSON object"
