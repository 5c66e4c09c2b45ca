"""The tools that every runtime has, as `builtin.NAME`."""

from collections.abc import Callable
from typing import Any

from capability_runtime.tools.ask_user import ask_user

BUILTINS: dict[str, Callable[..., Any]] = {tool.__name__: tool for tool in (ask_user,)}
