"""Which workspaces have session files.

A folder's name does not give its workspace back, so the headers in a folder are read once, and the
result is kept in an index. The index is only a cache: it is made again if it is missing.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from capability_runtime.services.sessions import jsonl, names
from capability_runtime.textfiles import append_line


class WorkspaceIndex:
    def __init__(self, root: Path) -> None:
        self._root, self._file = root, root / ".workspaces"

    def folders(self) -> list[Path]:
        return [path for path in self._root.glob("*/") if path.name != names.LOCKS]

    def read(self) -> set[str]:
        known: set[str] = set()
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in self._file.read_bytes().split(b"\n"):
                with suppress(ValueError):
                    known.add(str(json.loads(line)))
        indexed = set(map(names.folder_name, known))
        for folder in self.folders():
            if folder.name not in indexed and (found := _workspaces_in(folder)):
                known |= found
                with suppress(OSError):  # reading must work on a disk that is full
                    self._append(found)
        return known

    def add(self, workspace: str) -> None:
        if workspace not in self.read():
            self._append([workspace])

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)

    def _append(self, workspaces: Iterable[str]) -> None:
        append_line(self._file, "\n".join(map(json.dumps, workspaces)))


def _workspaces_in(folder: Path) -> set[str]:
    found = set()
    for path in folder.glob(f"*{names.SUFFIX}"):
        with suppress(FileNotFoundError, IsADirectoryError, UnicodeError):
            if header := jsonl.header(jsonl.opening(path, 1)):
                found.add(str(Path(header["cwd"])))
    return {workspace for workspace in found if names.folder_name(workspace) == folder.name}
