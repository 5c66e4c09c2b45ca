"""The tools that every runtime has, as `builtin.NAME`. Each is imported when it is first named."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

_MODULES = {
    "read_file": "files.reading",
    "write_file": "files.writing",
    "edit_file": "files.writing",
    "list_files": "files.finding",
    "search_files": "files.finding",
    "shell": "shell.commands",
    "exec_session": "shell.sessions",
    "ask_user": "ask_user",
    "computer": "computer.tool",
}


def _load(name: str) -> Callable[..., Any]:
    tool: Callable[..., Any] = vars(import_module(f"{__package__}.{_MODULES[name]}"))[name]
    return tool


BUILTINS: dict[str, Callable[[], Callable[..., Any]]] = {it: partial(_load, it) for it in _MODULES}
