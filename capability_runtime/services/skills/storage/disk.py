"""Writing files that are private to their user, and whole or not there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capability_runtime.errors import StoreError
from capability_runtime.textfiles import atomic_write


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        if folder.parent != folder:  # a Windows drive may not exist
            make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def write_whole(file: Path, text: str) -> None:
    make_folder(file.parent)
    atomic_write(file, text.encode())


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use the skills in {folder}: {error.strerror or error}") from None
