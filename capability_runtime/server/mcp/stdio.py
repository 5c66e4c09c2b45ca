"""A stdio transport that, unlike the SDK's, can exit while a read or a write is blocked."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

T = TypeVar("T")


async def serve(server: Server[Any], incoming: Any, outgoing: Any) -> None:
    """Serve until `incoming` ends. Both are text files, and `outgoing` must be unbuffered."""
    async with stdio_server(_File(incoming), _File(outgoing)) as (requests, responses):
        await server.run(requests, responses, server.create_initialization_options())


class _File(anyio.AsyncFile[str]):
    async def readline(self, size: int = -1) -> str:
        return await _in_daemon(self.wrapped.readline)

    async def write(self, text: Any) -> int:
        return await _in_daemon(lambda: self.wrapped.write(text))

    async def flush(self) -> None:
        pass


async def _in_daemon(work: Callable[[], T]) -> T:
    """Run `work` in a daemon thread, since a pool's thread would keep the process alive."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:  # it is raised where the result is awaited
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
