"""The functions and the model that every contestant is given. They count their calls."""

import asyncio
import base64
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

Run: TypeAlias = Callable[..., Awaitable[Any]]

INSTRUCTIONS = "Count down to zero."
ANSWER = "Done."
CHUNK = "word "

calls: Counter[str] = Counter()


def increment(x: int) -> int:
    """The body of each contestant's trivial async function."""
    calls["function"] += 1
    return x + 1


def number_in(text: str) -> int:
    return int(text.partition(" ")[0])


@dataclass(frozen=True)
class Countdown:
    """A model and its tool. The last message begins with the number of tool calls that are left.

    So a run ends only if each result reaches the model, and no turn reads the whole conversation.
    """

    delay_s: float = 0
    result_bytes: int = 0

    async def reply(self, last_message: str) -> int:
        """The number to call the tool with, or 0 to give `ANSWER`."""
        calls["model"] += 1
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        return number_in(last_message)

    def tool(self) -> Callable[[int], Awaitable[str]]:
        async def count(n: int) -> str:
            """Count down by one."""
            calls["function"] += 1
            if not self.result_bytes:
                return f"{n - 1} left"
            # No two results are alike, so that none can be stored as a copy of another.
            noise = base64.b64encode(hashlib.shake_128(b"%d" % n).digest(self.result_bytes))
            return f"{n - 1} {noise.decode()}"[: self.result_bytes]

        return count


def tool_call(n: int) -> dict[str, Any]:
    """In OpenAI's chat shape."""
    function = {"name": "count", "arguments": f'{{"n": {n}}}'}
    return {"id": f"call_{n}", "type": "function", "function": function}


async def chunks(prompt: str) -> AsyncIterator[str]:
    """As many as the prompt says. The event loop turns between them, as it would on a socket."""
    calls["model"] += 1
    for _ in range(number_in(prompt)):
        await asyncio.sleep(0)
        yield CHUNK
