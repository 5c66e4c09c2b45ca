"""`list_files` and `search_files`, and the walk that finds the entries which match a glob."""

import json
import os
import re
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated, NotRequired, TypeAlias

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic import Field
from typing_extensions import TypedDict

from capability_runtime.errors import ToolError
from capability_runtime.execution.processes import kill_group, minimal_environment, process_group
from capability_runtime.execution.workspace import Workspace, map_os_errors
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.registry.functions import function
from capability_runtime.specs.credentials import IF_CREDENTIAL_FILE, is_credential_file
from capability_runtime.specs.values import scrub
from capability_runtime.tools.files import grep, paths

DEADLINE_S = 20.0
_SHOWN_CHARS = 300
_SHOWN_NAMES = 10
_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"})
_CHOICE = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_JUNCTION = getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", 0)  # Windows' other link to a folder
_MAX_CHOICES = 64

GlobTail: TypeAlias = tuple[str, ...]
"""The segments of a glob that are still to be matched."""
Glob: TypeAlias = Annotated[str, Field(max_length=500)]
Limit: TypeAlias = Annotated[int, Field(ge=1, le=100_000)]


class Listing(TypedDict):
    files: list[str]
    truncated: bool


class Match(TypedDict):
    path: str
    line: int
    text: str


class Matches(TypedDict):
    matches: list[Match]
    truncated: bool
    note: NotRequired[str]


@function(read_only=True)
def list_files(
    context: ExecutionContext, path: paths.RealPath = ".", glob: Glob = "*", limit: Limit = 500
) -> Listing:
    """List files and folders, as paths relative to the workspace. A folder's ends in a slash.

    Args:
        path: The folder to look in.
        glob: `*` is the folder's own entries, `**` is all below it, `**/*.py` all Python files.
    """
    workspace = Workspace(context)
    with map_os_errors("list", path):
        found = list(islice(_walk(workspace, workspace.folder(path), glob), limit + 1))
    files = [workspace.name_of(entry) + "/" * is_folder for entry, is_folder in found[:limit]]
    return {"files": list(map(workspace.run.redact, files)), "truncated": len(found) > limit}


@function(read_only=True, approval=IF_CREDENTIAL_FILE)
async def search_files(
    pattern: Annotated[str, Field(min_length=1, max_length=2000)],
    context: ExecutionContext,
    path: paths.PathToRead = ".",
    glob: Glob = "*",
    ignore_case: bool = False,
    limit: Limit = 100,
) -> Matches:
    """Find the lines of text files that match a regular expression.

    Args:
        pattern: In Python's syntax. It is matched against one line at a time.
        path: The file, or the folder to search at any depth.
        glob: Which files to search, such as `*.py` or `src/**/*.{js,ts}`.
    """
    workspace = Workspace(context)
    files, left_out = await workspace.run.env.call_user_code(_text_files, context, path, glob)
    request = {"pattern": pattern, "ignore_case": ignore_case, "seconds": int(DEADLINE_S) + 5}
    sent = json.dumps({**request, "files": list(files.values())}).encode()
    argv = [sys.executable, "-I", "-S", "-W", "ignore", grep.__file__]
    async with process_group(
        argv, cwd=workspace.root, env=minimal_environment(), stdin=subprocess.PIPE
    ) as process:
        with anyio.move_on_after(DEADLINE_S) as deadline:
            matches = await _read_matches(process, sent, list(files), limit + 1, workspace)
        kill_group(process)
    if deadline.cancelled_caught:
        raise ToolError(
            f"the search was stopped after {DEADLINE_S:g} s; simplify the pattern (nested "
            "repeats such as (a+)+ are slow), or narrow the path or the glob"
        )
    result: Matches = {"matches": matches[:limit], "truncated": len(matches) > limit}
    if left_out:
        more = len(left_out) - _SHOWN_NAMES
        names = ", ".join(left_out[:_SHOWN_NAMES]) + f" and {more:,} more" * (more > 0)
        result["note"] = workspace.run.redact(
            f"Files that may hold credentials were left out: {names}. "
            "To ask for approval to search one, give it as the path."
        )
    return result


def _text_files(
    context: ExecutionContext, path: str, glob: str
) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Return the files to search, and the names of the credential files that are left out.

    A file's name maps to its real path and its encoding.
    """
    workspace, files, left_out = Workspace(context), {}, []

    def add(entry: Path, real: Path, name: str) -> None:
        with paths.open_regular(real, name) as file:
            if not (encoding := paths.text_encoding(file.read(paths.HEAD_BYTES))):
                raise ToolError(f"'{name}' is not a text file")
        files[workspace.run.redact(workspace.name_of(entry))] = (str(real), encoding)

    with map_os_errors("search", path):
        if not (top := paths.locate_to_read(path, context)).is_dir():
            add(top, top, path)
            return files, []
        found = _walk(workspace, top, glob if "/" in glob else f"**/{glob}")
        targets = {
            entry: entry.resolve() if entry.is_symlink() else entry
            for entry, is_folder in found
            if not is_folder
        }
    withheld = {
        real
        for entry, real in targets.items()
        if any(is_credential_file(workspace.name_of(name)) for name in {entry, real})
    }
    if is_credential_file(path):  # the approval was for all that is in this folder
        withheld = {real for real in withheld if not real.is_relative_to(top)}
    for entry, real in targets.items():
        if real in withheld:
            left_out.append(workspace.name_of(entry))
        else:
            with suppress(ToolError, OSError):
                add(entry, real, entry.name)
    return files, left_out


async def _read_matches(
    process: Process, request: bytes, names: list[str], limit: int, workspace: Workspace
) -> list[Match]:
    assert process.stdin and process.stdout
    await process.stdin.send(request)
    await process.stdin.aclose()
    stdout, matches = BufferedByteReceiveStream(process.stdout), list[Match]()
    try:
        while len(matches) < limit:
            found = json.loads(await stdout.receive_until(b"\n", 16 * grep.LINE_CHARS))
            if isinstance(found, str):
                raise ToolError(f"the pattern is not a valid regular expression: {found}")
            index, number, at, line = found
            text = _excerpt(line, at, workspace.secrets)
            matches.append({"path": names[index], "line": number, "text": text})
    except anyio.IncompleteRead:
        if status := await process.wait():
            raise ToolError(f"the search failed with status {status}; narrow it") from None
    return matches


def _excerpt(line: str, at: int, secrets: list[str]) -> str:
    text: str = scrub(line, secrets)
    at = len(scrub(line[:at], secrets))
    start = max(0, min(at - _SHOWN_CHARS // 3, len(text) - _SHOWN_CHARS))
    end = start + _SHOWN_CHARS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def _walk(workspace: Workspace, top: Path, glob: str) -> Iterator[tuple[Path, bool]]:
    """Yield each match in order of name, and whether it is a folder.

    A link that leads out of the workspace is left out, and a link to a folder is not entered. The
    glob is matched one segment at a time, so only folders that can hold a match are read.
    """
    stack = [(_entries(top), _parse_glob(glob))]
    deadline = time.monotonic() + DEADLINE_S
    while stack:
        if time.monotonic() > deadline:
            raise ToolError("there are too many files to look through; narrow the path or the glob")
        entries, wanted = stack[-1]
        if (entry := next(entries, None)) is None:
            stack.pop()
            continue
        tails = _advance(entry.name, wanted)
        if not (tails and _is_allowed(workspace, entry)):
            continue
        if () in tails:
            yield Path(entry.path), os.path.isdir(entry)
        if entry.name in _SKIPPED_FOLDERS:  # entered only where the glob spells it out
            tails = _advance(entry.name, {tail for tail in wanted if tail[0] == entry.name})
        if (tails := tails - {()}) and not _is_link(entry) and entry.is_dir():
            stack.append((_entries(entry.path), tails))


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return iter(sorted(entries, key=lambda entry: entry.name))
    except OSError:  # gone, or not ours to read
        return iter(())


def _is_allowed(workspace: Workspace, entry: os.DirEntry[str]) -> bool:
    try:
        if _is_link(entry):
            workspace.locate(entry.path)
    except ToolError:
        return False
    return not workspace.is_private(entry.path)


def _is_link(entry: os.DirEntry[str]) -> bool:
    if _JUNCTION and getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0) == _JUNCTION:
        return True
    return entry.is_symlink()


def _parse_glob(glob: str) -> set[GlobTail]:
    if glob.startswith("/") or ".." in glob.split("/"):
        raise ToolError(f"'{glob}' must stay under the folder in `path`: no leading / and no ..")
    globs = [glob]
    while choice := _CHOICE.search(globs[0]):
        first, *others = globs
        start, end = first[: choice.start()], first[choice.end() :]
        globs = [start + option + end for option in choice[1].split(",")] + others
        globs.sort(key=lambda pattern: not _CHOICE.search(pattern))
        if len(globs) > _MAX_CHOICES:
            raise ToolError(f"the braces in '{glob}' make more than {_MAX_CHOICES} patterns")
    split = (
        tuple(part for part in pattern.split("/") if part not in ("", ".")) for pattern in globs
    )
    return _expand_double_stars({tail or ("*",) for tail in split})


def _advance(name: str, wanted: set[GlobTail]) -> set[GlobTail]:
    """Return what is left of each glob once it has matched an entry of this name."""
    stayed = {tail for tail in wanted if tail[0] == "**"}
    moved = {tail[1:] for tail in wanted if name == tail[0] or fnmatchcase(name, tail[0])}
    return _expand_double_stars(stayed | moved)


def _expand_double_stars(tails: set[GlobTail]) -> set[GlobTail]:
    """Add the globs in which a leading `**` stands for no folder at all."""
    for tail in list(tails):
        while tail[:1] == ("**",) and tail[1:]:
            tails.add(tail := tail[1:])
    return tails
