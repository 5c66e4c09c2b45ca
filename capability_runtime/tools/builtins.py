"""The tools that every runtime has, as `builtin.NAME`. Each is loaded when it is first used."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, cast

from capability_runtime.execution.context import Context
from capability_runtime.execution.waits import ask
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.registry.functions import function


async def ask_user(question: str, context: ExecutionContext) -> str:
    """Ask the user a question, and wait for their answer."""
    agent_context = cast(Context, context)
    return str(
        await agent_context.output_of(
            ask(agent_context.position, question, {"type": "string"}), context.path
        )
    )


def _load(module: str, name: str) -> Callable[..., Any]:
    tool: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), name)
    return tool


BUILTINS: dict[str, Callable[[], Callable[..., Any]]] = {
    "read_file": partial(_load, "files.reading", "read_file"),
    "write_file": partial(_load, "files.writing", "write_file"),
    "edit_file": partial(_load, "files.writing", "edit_file"),
    "list_files": partial(_load, "files.finding", "list_files"),
    "search_files": partial(_load, "files.finding", "search_files"),
    "shell": partial(_load, "shell.commands", "shell"),
    "exec_session": partial(_load, "shell.commands", "exec_session"),
    "ask_user": partial(function, ask_user, read_only=True),
    "computer": partial(_load, "computer.tool", "computer"),
}
