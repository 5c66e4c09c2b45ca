"""Files that only their owner can read, and that nobody ever sees half written."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from capability_runtime.config import FilePath
from capability_runtime.errors import ConfigError
from capability_runtime.services.privacy import private
from capability_runtime.specs.values import JsonValue


def as_path(given: FilePath) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in str(given):
        raise ConfigError(f"{given!r} is not a path; say where the trajectory is to be written")
    return Path(given)


def as_json(value: JsonValue) -> bytes:
    return json.dumps(value, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n"


def iso_time(ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).isoformat(timespec="microseconds")


def make_folder(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    # Always the same name, so that the next attempt takes up what a crash has left.
    partial = path.with_name(f".{path.name[:60]}.partial")
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb", opener=private) as file:
            file.write(data)
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
