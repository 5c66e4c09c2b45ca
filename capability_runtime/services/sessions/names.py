"""Valid session names, and the file names that they map to."""

import json
import re

from capability_runtime.errors import ConfigError
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.specs.values import digest

SUFFIX = ".jsonl"
LOCKS = ".locks"
_MAX_CHARS = _MAX_BYTES = 200
_NOT_IN_A_FILE_NAME = re.compile(r'[/\\:?*"<>|]')
_WINDOWS_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)", re.I)
_NOT_IN_A_NAME = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_session_name(name: object) -> None:
    """Raise `ConfigError` unless the name is one line of text. It is never used as a path."""
    if not isinstance(name, str):
        raise ConfigError(f"a session's name is text, not {type(name).__name__}")
    if not name.strip() or len(name) > _MAX_CHARS or _NOT_IN_A_NAME.search(name):
        raise ConfigError(
            f"{name[:80]!r} cannot name a session: "
            f"use 1 to {_MAX_CHARS} characters, with no control characters"
        )


def folder_name(workspace: str) -> str:
    """Return a workspace's folder name. A long path is cut, so workspaces may share a folder."""
    name = _NOT_IN_A_FILE_NAME.sub("-", workspace).encode()[-_MAX_BYTES:].decode(errors="ignore")
    return name if name.strip(".") else f"-{name}"


def plain_name(id: str) -> str | None:
    """Return `ID.jsonl` if that is a valid file name. The first session to want it gets it."""
    is_odd = _NOT_IN_A_FILE_NAME.search(id) or "~" in id or id.startswith(".")
    if is_odd or _WINDOWS_DEVICE.match(id) or len(id.encode()) > _MAX_BYTES:
        return None
    return id + SUFFIX


def own_name(key: SessionKey) -> str:
    """Return a file name that no other key has."""
    return re.sub(r"\W", "-", key.id[:40]) + f"~{fingerprint(key)}{SUFFIX}"


def fingerprint(key: SessionKey) -> str:
    return digest(json.dumps([key.workspace, key.owner, key.id]))
