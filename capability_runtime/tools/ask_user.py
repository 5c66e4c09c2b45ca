"""Lets an agent put a question to a person."""

from typing import cast

from capability_runtime.execution.asking import ask
from capability_runtime.execution.context import Context
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.registry.functions import function


@function(read_only=True)
async def ask_user(question: str, context: ExecutionContext) -> str:
    """Ask the user a question, and wait for their answer."""
    own = cast(Context, context)
    return str(await own.output_of(ask(own, question, {"type": "string"}), own))
