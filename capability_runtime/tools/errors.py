"""How a tool says what went wrong."""

from importlib import import_module

import anyio.to_thread

from capability_runtime.errors import ErrorCode, RunError


class ToolError(RunError):
    """A fault that the caller can act on. A model is shown its text as it is."""

    code = ErrorCode.FUNCTION_ERROR


async def load_extra(module: str, extra: str, error: type[Exception] = ToolError) -> None:
    """Imports an optional dependency in a thread, since that can take a second."""
    try:
        await anyio.to_thread.run_sync(import_module, module)
    except ImportError:
        raise error(
            f"this needs the '{extra}' extra; in a clone of capability_runtime, "
            f'run: pip install ".[{extra}]"'
        ) from None
