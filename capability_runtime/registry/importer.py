"""Finds the code that `file.py:name`, `package.module:name` or `builtin:name` refers to."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from capability_runtime.errors import ConfigError, suggest
from capability_runtime.specs.values import digest


class Importer:
    """Runs each file once for its registry, so that two runtimes share no module state."""

    def __init__(self, builtins: Mapping[str, Callable[..., Any]]) -> None:
        self._builtins = builtins
        self._files: dict[Path, ModuleType] = {}

    def find(self, reference: str, folder: Path) -> Callable[..., Any]:
        """Raises `ConfigError`."""
        place, _, name = reference.rpartition(":")
        if place == "builtin":
            if name not in self._builtins:
                raise ConfigError(f"unknown built-in '{name}'{suggest(name, self._builtins)}")
            return self._builtins[name]
        if place.endswith(".py") and not (folder / place).is_file():
            hint = suggest(place, (file.name for file in folder.glob("*.py")))
            raise ConfigError(f"there is no file '{place}' in {folder}{hint}")
        try:
            module = self._module(place, folder)
        except (Exception, SystemExit) as error:  # importing runs the author's code
            raise ConfigError(f"importing '{place}' failed: {_summary(error)}") from None
        try:
            code = reduce(getattr, name.split("."), module)
        except AttributeError:
            known = (key for key, value in vars(module).items() if callable(value))
            raise ConfigError(f"'{place}' has no function '{name}'{suggest(name, known)}") from None
        if not callable(code):
            raise ConfigError(f"'{name}' in '{place}' is not a function")
        return code

    def _module(self, place: str, folder: Path) -> ModuleType:
        if not place.endswith(".py"):
            with _importable(folder):
                return importlib.import_module(place)
        path = (folder / place).resolve()
        if path not in self._files:
            module = ModuleType(f"caprt_{path.stem}_{digest(path.as_uri())[:8]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module  # dataclasses and pydantic look it up there
            with _importable(path.parent):
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            self._files[path] = module
        return self._files[path]


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """Lets a file import its neighbours while it is itself being imported."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _summary(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.name == "<module>"]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{where}"
