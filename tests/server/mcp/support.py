from contextlib import asynccontextmanager

import anyio
from mcp import Client, types
from mcp.shared.memory import create_client_server_memory_streams

from capability_runtime.server import mcp_server

TOOLS = '''
import asyncio, os, pathlib, subprocess, sys

print("on import")

def double(x: int) -> int:
    """Double a number."""
    return 2 * x

def refund(order: str) -> str:
    pathlib.Path("refunded").write_text(order)
    return f"refunded {order}"

def noisy() -> dict:
    print("from print")
    os.write(1, b"from the descriptor\\n")
    subprocess.run([sys.executable, "-c", "print('from a child', open(0).read())"])
    return {"read": sys.stdin.read()}

async def gate() -> str:
    while not os.path.exists("go"):
        pathlib.Path("at_gate").touch()
        await asyncio.sleep(0.01)
    return "through"
'''

MANIFEST = """
functions:
  double: {run: "tools.py:double", idempotent: true}
  hidden: {run: "tools.py:double", visibility: internal}
  refund: {run: "tools.py:refund", approval: true}
  noisy: tools.py:noisy
  gate: {run: "tools.py:gate", idempotent: true}
agents:
  judge: {output_schema: {fair: boolean}}
"""


@asynccontextmanager
async def connected(runtime, mode, owner=None, **options):
    """The official client, over a pair of streams as on stdio."""
    server = mcp_server(runtime, owner=owner)

    @asynccontextmanager
    async def transport():
        async with (
            create_client_server_memory_streams() as (ours, theirs),
            anyio.create_task_group() as group,
        ):
            group.start_soon(server.run, *theirs, server.create_initialization_options())
            yield ours
            await ours[1].aclose()

    async with Client(transport(), mode=mode, **options) as client:
        yield client


class Person:
    """Gives these replies in turn. An object is a form that was filled in, and text an action."""

    def __init__(self, *replies):
        self.replies, self.forms = list(replies), []

    async def __call__(self, context, form):
        self.forms.append(form)
        if isinstance(reply := self.replies.pop(0), str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)


def text_of(result):
    return "\n".join(block.text for block in result.content)


def run_of(result):
    return result.meta["caprt/run"]
