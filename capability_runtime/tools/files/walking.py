"""Finding the entries under a folder that match a glob."""

import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

from capability_runtime.errors import ToolError
from capability_runtime.execution.workspace import Workspace

Rest: TypeAlias = tuple[str, ...]
"""The segments of a glob that are still to be matched."""

_BULKY = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"})
_CHOICE = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_JUNCTION = getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", 0)  # Windows' other link to a folder
_MAX_CHOICES = 64


def walk(workspace: Workspace, top: Path, glob: str) -> Iterator[tuple[Path, bool] | None]:
    """Each match in order of name, and whether it is a folder. `None` is a chance to give up.

    A link that leads out of the workspace is left out, and a link to a folder is not entered.
    """
    stack = [(_entries(top), _parse(glob))]
    while stack:
        entries, wanted = stack[-1]
        if (entry := next(entries, None)) is None:
            stack.pop()
            continue
        rests = _after(entry.name, wanted)
        if not (rests and _is_allowed(workspace, entry)):
            yield None
            continue
        yield (Path(entry.path), os.path.isdir(entry)) if () in rests else None
        if entry.name in _BULKY:  # entered only where the glob spells it out
            rests = _after(entry.name, {it for it in wanted if it[0] == entry.name})
        if (rests := rests - {()}) and not _is_link(entry) and entry.is_dir():
            stack.append((_entries(entry.path), rests))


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


def _parse(glob: str) -> set[Rest]:
    if glob.startswith("/") or ".." in glob.split("/"):
        raise ToolError(f"'{glob}' must stay under the folder in `path`: no leading / and no ..")
    globs = [glob]
    while choice := _CHOICE.search(globs[0]):
        first, *others = globs
        start, end = first[: choice.start()], first[choice.end() :]
        globs = [start + option + end for option in choice[1].split(",")] + others
        globs.sort(key=lambda it: not _CHOICE.search(it))
        if len(globs) > _MAX_CHOICES:
            raise ToolError(f"the braces in '{glob}' make more than {_MAX_CHOICES} patterns")
    split = (tuple(part for part in it.split("/") if part not in ("", ".")) for it in globs)
    return _widened({rest or ("*",) for rest in split})


def _after(name: str, wanted: set[Rest]) -> set[Rest]:
    stayed = {rest for rest in wanted if rest[0] == "**"}
    moved = {rest[1:] for rest in wanted if name == rest[0] or fnmatchcase(name, rest[0])}
    return _widened(stayed | moved)


def _widened(rests: set[Rest]) -> set[Rest]:
    """`**` may also stand for no folder at all."""
    for rest in list(rests):
        while rest[:1] == ("**",) and rest[1:]:
            rests.add(rest := rest[1:])
    return rests
