"""Reads a stream ahead by a bounded amount, so that its reader can take many at once, or none."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TypeVar

import anyio

T = TypeVar("T")

READ_AHEAD = 256


async def batches(source: AsyncGenerator[T], idle_s: float) -> AsyncGenerator[list[T]]:
    """Yield the items that came since the last batch, or none after `idle_s` idle seconds."""
    items: list[T] = []
    has_items, has_room = asyncio.Event(), asyncio.Event()

    async def fill() -> None:
        async with aclosing(source):
            async for item in source:
                items.append(item)
                has_items.set()
                if len(items) >= READ_AHEAD:
                    has_room.clear()
                    await has_room.wait()

    # Not a task group, within which a generator must not yield.
    filling = asyncio.create_task(fill())
    filling.add_done_callback(lambda _: has_items.set())
    try:
        while items or not filling.done():
            if not items:
                has_items.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(idle_s):
                        await has_items.wait()
            if items or not filling.done():
                batch = items.copy()
                items.clear()
                has_room.set()
                yield batch
        filling.result()
    finally:
        filling.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([filling])
        if not filling.cancelled():
            filling.exception()  # mark it as retrieved, since the reader has gone
