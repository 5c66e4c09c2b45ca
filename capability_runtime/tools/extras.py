"""Optional dependencies."""

from importlib import import_module

import anyio.to_thread

from capability_runtime.errors import ToolError


async def load_extra(module: str, extra: str, error: type[Exception] = ToolError) -> None:
    """Imports an optional dependency in a thread, since that can take a second."""
    try:
        await anyio.to_thread.run_sync(import_module, module)
    except ImportError:
        raise error(
            f"this needs the '{extra}' extra; in a clone of capability_runtime, "
            f'run: pip install ".[{extra}]"'
        ) from None
