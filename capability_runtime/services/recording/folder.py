"""Keeps the folder of one trajectory up to date, whatever an earlier process has left there.

A folder is filled under a hidden name and then renamed, which fails if the name is taken. So a
folder that can be seen always has metadata, and that says whose it is.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capability_runtime.log import log
from capability_runtime.services.recording import naming
from capability_runtime.services.recording.files import as_json, make_folder, replace_file
from capability_runtime.services.recording.pictures import DamagedPicture
from capability_runtime.services.recording.trajectory import FORMAT, Trajectory
from capability_runtime.specs.values import JsonObject, canonical, digest

METADATA = "metadata.json"
_GAPS = 8  # a name that was taken when ours was chosen may be free by now
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)


class Folder:
    def __init__(self, root: Path, trajectory: Trajectory) -> None:
        self._root, self._trajectory, self._call = root, trajectory, trajectory.call
        self._key = digest(canonical(trajectory.identity))
        self._path: Path | None = None
        self._written = 0

    def update(self) -> Path:
        """Raises `OSError`. A later call makes up for one that failed."""
        stem = naming.stem(self._call.created_at, self._call.label)
        while True:
            if not (self._path and self._path.is_dir()):
                self._path, self._written = self._locate(stem), 0
            # The process that parked a run may still be writing when the next one starts.
            with _locked(path := self._path) as is_held:
                if not is_held:
                    continue
                self._add_artifacts(path)
                if path.name.startswith(stem):
                    self._describe(path, path.name)
                    return path
                self._path = self._publish(path, stem)
            if self._path:
                return self._path

    def remove(self) -> None:
        """Raises `OSError`. A later call finishes what one that failed has left."""
        for label in (None, self._call.label):
            while path := self._find(naming.stem(self._call.created_at, label)):
                _remove(path)
        if (hidden := self._root / f".{self._key}").is_dir():
            _remove(hidden)

    def _locate(self, stem: str) -> Path:
        """Until the default model has first answered, the folder's name has no model."""
        if found := self._find(naming.stem(self._call.created_at, None)) or self._find(stem):
            return found
        make_folder(self._root)
        try:
            make_folder(hidden := self._root / f".{self._key}")
        except FileExistsError:  # or it was there, and another writer has just renamed it
            if hidden.is_file() or hidden.is_symlink():
                raise
        return hidden

    def _find(self, stem: str) -> Path | None:
        identity = self._trajectory.identity.items()
        for attempt, suffix in enumerate(naming.suffixes(self._key)):
            if identity <= _metadata_in(path := self._root / (stem + suffix)).items():
                return path
            if attempt >= _GAPS and not path.exists():
                break
        return None

    def _publish(self, path: Path, stem: str) -> Path | None:
        """`None` if another process has published this very trajectory in the meantime."""
        for suffix in naming.suffixes(self._key):
            if self._find(stem):
                break
            self._describe(path, stem + suffix)
            try:
                return path.rename(self._root / (stem + suffix))
            except OSError as error:
                if error.errno not in _TAKEN:
                    raise
        shutil.rmtree(path)
        return None

    def _add_artifacts(self, path: Path) -> None:
        for artifact in self._trajectory.artifacts()[self._written :]:
            if not (file := path / artifact.name).exists():
                file.parent.mkdir(0o700, exist_ok=True)
                try:
                    replace_file(file, artifact.render())
                except DamagedPicture as error:
                    where = {"run_id": self._call.started.run_id, "path": self._call.path}
                    log(
                        "warning", "trajectory.bad_image", **where, file=file.name, error=str(error)
                    )
            self._written += 1

    def _describe(self, path: Path, id: str) -> None:
        old, new = _metadata_in(path), self._trajectory.metadata(id)
        is_newer = isinstance(old.get("last_seq"), int) and old["last_seq"] > new["last_seq"]
        if (metadata := {**old, "trajectory_id": id} if is_newer else new) != old:
            replace_file(path / METADATA, as_json(metadata))


def remove_all_of(owner: str | None, root: Path) -> None:
    """Remove the trajectories under `root` whose metadata names this owner. Raises `OSError`."""
    wanted = {"format": FORMAT, "owner": owner}.items()
    for path in root.glob("*/"):
        if wanted <= _metadata_in(path).items():
            _remove(path)


def _remove(folder: Path) -> None:
    """The metadata goes last, since that is how the folder is found again after a crash."""
    with _locked(folder) as is_held:
        if is_held:
            for path in list(folder.iterdir()):
                if path.name != METADATA:
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)
            shutil.rmtree(folder)


def _metadata_in(path: Path) -> JsonObject:
    try:
        found = json.loads((path / METADATA).read_bytes())
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """False if it was renamed meanwhile, even if another has been made under its name."""
    if sys.platform == "win32":  # which cannot lock a folder
        yield folder.is_dir()
        return
    import fcntl

    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:  # it has just been renamed
        yield False
        return
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        is_held = False
        with suppress(FileNotFoundError):
            is_held = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield is_held
    finally:
        os.close(descriptor)
