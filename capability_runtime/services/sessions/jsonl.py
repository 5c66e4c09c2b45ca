"""One file of JSON lines, read and written so that a crash costs at most the line it cut."""

import codecs
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NoReturn

from capability_runtime.errors import StoreError
from capability_runtime.protocol.sessions import OPENING_LINES, SessionLines
from capability_runtime.specs.values import JsonObject, encode, well_formed

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BLANK = " \t\r\n\0"  # a power cut can leave zeros
_SEAM_BYTES = 256
_BLOCK_BYTES = 65536


@dataclass(frozen=True, slots=True)
class _Cursor:
    """Where a read stopped, and enough to tell an append from a change to what came before."""

    stat: os.stat_result
    offset: int
    line_feeds: int
    seam: bytes

    def holds_for(self, file: BinaryIO, now: os.stat_result) -> bool:
        then = self.stat
        is_edited = now.st_size <= then.st_size and now.st_mtime_ns != then.st_mtime_ns
        return now.st_ino == then.st_ino and not is_edited and _seam(file, self.offset) == self.seam


def read(path: Path, cursor: object) -> SessionLines:
    with path.open("rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise StoreError(f"{path} is UTF-16; save it as UTF-8")
        stat, offset, line_feeds = os.fstat(file.fileno()), 0, 0
        if isinstance(cursor, _Cursor) and cursor.holds_for(file, stat):
            offset, line_feeds = cursor.offset, cursor.line_feeds
        file.seek(offset)
        is_whole, lines = not offset, []
        for line in file:  # bytes are split on LF alone
            entry, is_ended = _parse(line), line.endswith(b"\n")
            if isinstance(entry, str) and b"}\r{" in line:
                raise StoreError(f"the lines of {path} end with CR alone; save it with LF or CRLF")
            if not is_ended and _is_torn(line, entry):
                break  # torn, or being written just now
            if entry is not None:
                lines.append((line_feeds + 1, entry))
            offset, line_feeds = offset + len(line), line_feeds + is_ended
        cursor = _Cursor(stat, offset, line_feeds, _seam(file, offset))
    return SessionLines(lines, cursor, is_whole, str(path))


def opening(path: Path, count: int = OPENING_LINES) -> list[JsonObject]:
    with path.open("rb") as file:
        lines = (entry for entry in map(_parse, file) if entry is not None)
        return [entry for entry in islice(lines, count) if isinstance(entry, dict)]


def append(path: Path, entries: Sequence[JsonObject]) -> None:
    data = _lines(entries)
    with path.open("r+b") as file:
        start = _last_line_start(file)
        file.seek(start)
        if _is_torn(last := file.read(), _parse(last)):
            file.seek(start)
            file.truncate()
        else:
            data = b"\n" + data  # it lacks only its line feed
        file.write(data)
        _flush(file, path)


def write(path: Path, entries: Sequence[JsonObject]) -> None:
    """Readers see all of the old file or all of the new."""
    draft = path.with_suffix(".draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(_lines(entries))
        _flush(file, draft)
    draft.replace(path)


def _lines(entries: Sequence[JsonObject]) -> bytes:
    return "".join(encode(entry) + "\n" for entry in entries).encode()


def _flush(file: BinaryIO, path: Path) -> None:
    file.flush()
    now = time.time_ns()
    os.utime(path, ns=(now, now))  # a file system's own clock is too coarse to find the latest
    os.fsync(file.fileno())


def _seam(file: BinaryIO, offset: int) -> bytes:
    start = file.seek(max(0, offset - _SEAM_BYTES))
    return file.read(offset - start)


def _last_line_start(file: BinaryIO) -> int:
    end, size = file.seek(0, os.SEEK_END), 1
    while end:
        start = file.seek(max(0, end - size))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
        end, size = start, _BLOCK_BYTES
    return 0


def _is_torn(line: bytes, entry: JsonObject | str | None) -> bool:
    """Whether a line with no end holds less than one entry. More than one is damage."""
    if not isinstance(entry, str):
        return entry is None
    try:
        json.JSONDecoder(strict=False).raw_decode(line.decode("utf-8-sig", "replace").lstrip())
    except (ValueError, RecursionError):
        return True
    return False


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse, strict=False).decode


def _parse(line: bytes) -> JsonObject | str | None:
    """An entry, or what is wrong with the line, or `None` for a blank one."""
    try:
        if not (text := line.removeprefix(codecs.BOM_UTF8).decode().strip(_BLANK)):
            return None
        entry = _decode(text)
        if _SURROGATE.search(text):  # half of a pair could be neither sent nor stored
            entry = _decode(well_formed(json.dumps(entry, ensure_ascii=False)))
    except UnicodeError:
        return "it is not UTF-8"
    except json.JSONDecodeError as error:
        return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    except (ValueError, RecursionError):
        return "it holds a number or a depth that is beyond JSON"
    return entry if isinstance(entry, dict) else "it is not a JSON object"
