"""The tools that every runtime has, as `builtin.NAME`."""

from collections.abc import Callable
from typing import Any

from capability_runtime.tools.ask_user import ask_user
from capability_runtime.tools.computer.tool import computer
from capability_runtime.tools.files.finding import list_files, search_files
from capability_runtime.tools.files.reading import read_file
from capability_runtime.tools.files.writing import edit_file, write_file
from capability_runtime.tools.shell.commands import shell
from capability_runtime.tools.shell.sessions import exec_session

_TOOLS: tuple[Callable[..., Any], ...] = (
    *(read_file, write_file, edit_file, list_files, search_files),
    *(shell, exec_session, ask_user, computer),
)
BUILTINS = {tool.__name__: tool for tool in _TOOLS}
