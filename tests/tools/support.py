import shutil
import subprocess
from pathlib import Path

import pytest

from capability_runtime import Step, WorkflowSpec
from capability_runtime.tools import allow_all
from capability_runtime.tools.computer.browser import find_chromium
from tests.helpers import eventually, runtime_with

SECRET = "sk-planted-0123456789abcdef"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
FILESYSTEM_SERVER = Path(__file__).parents[2] / ".venv/node/node_modules/.bin/mcp-server-filesystem"

needs_chromium = pytest.mark.skipif(
    not find_chromium(), reason="needs chromium on PATH (on Debian: apt-get install chromium)"
)
needs_filesystem_server = pytest.mark.skipif(
    not (shutil.which("node") and FILESYSTEM_SERVER.exists()),
    reason="needs Node.js and the npm filesystem server (run: make node-packages)",
)


class Tools:
    """Calls a tool as a workflow's step does, with every call approved."""

    def __init__(self, *specs, prefix="builtin", **config):
        self.runtime = runtime_with(*specs, **{"approval_provider": allow_all, **config})
        self.prefix = prefix

    async def __aenter__(self):
        await self.runtime.__aenter__()
        return self

    async def __aexit__(self, *exc_info):
        await self.runtime.__aexit__(*exc_info)

    async def start(self, name, /, owner=None, **input):
        step = Step(id="only", call=f"{self.prefix}.{name}", input="${{ input }}")
        self.runtime.register(WorkflowSpec(id=f"use_{name}", steps=[step]), override=True)
        return await self.runtime.start(f"use_{name}", input, owner=owner)

    async def result(self, name, /, **input):
        return await (await self.start(name, **input)).result()

    async def __call__(self, name, /, **input):
        result = await self.result(name, **input)
        assert result.status == "success", result.error or result.waits
        return result.output

    async def error(self, name, /, **input):
        result = await self.result(name, **input)
        assert result.error_code == "FUNCTION_ERROR", result.error or result.output
        assert "ToolError" not in result.error
        return result.error

    async def doubt(self, name, /, **input):
        """Calls a tool whose outcome is to be unknown, and returns the wait."""
        result = await self.result(name, **input)
        assert [wait.kind for wait in result.waits] == ["in_doubt"], result.error or result.output
        return result.waits[0]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


async def has_ended(pid):
    await eventually(lambda: not is_alive(pid))


async def number_in(file):
    await eventually(lambda: file.exists() and file.read_text().endswith("\n"))
    return int(file.read_text())
